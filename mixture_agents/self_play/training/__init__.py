"""Plays the training games, and turns their moves into experience for the agents."""
