"""Snapshots of what has been learnt, and the decisions that they make."""
