"""Batches of two-team games, in NumPy alone: nothing here imports TensorFlow."""
