"""Loads a file of any format as cells of text."""
