"""The sub-agents: models of the reward, each a TF-Agents agent. They know no file."""
