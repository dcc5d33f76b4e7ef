"""The sub-agents that are reward models, in NumPy. They know no file."""
