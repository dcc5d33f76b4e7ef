"""Reads and writes demonstrations, and starts an agent from them."""
