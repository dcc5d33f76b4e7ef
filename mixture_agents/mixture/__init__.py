"""Routing decisions among sub-agents, and learning which to trust."""
