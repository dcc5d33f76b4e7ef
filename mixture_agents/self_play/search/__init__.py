"""Tree search, and the agent that learns from it."""
