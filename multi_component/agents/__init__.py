"""Losses and optimisers: what trains a policy."""
