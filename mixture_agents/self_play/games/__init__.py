"""Batches of games, in NumPy alone: nothing here imports TensorFlow."""
