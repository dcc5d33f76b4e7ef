"""Checks a log, counts each of its rows once, and learns from it."""
