"""Bandit sub-agents, and tables as bandit problems."""
