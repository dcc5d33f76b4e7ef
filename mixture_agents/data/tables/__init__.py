"""Gives the columns of a file, or of a table in memory, their types."""
