"""A mixture of whole reinforcement-learning agents, which take turns by episode."""
