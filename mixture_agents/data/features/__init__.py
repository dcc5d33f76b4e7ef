"""Turns typed columns into the vectors that models learn from."""
