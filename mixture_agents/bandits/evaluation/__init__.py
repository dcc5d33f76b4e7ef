"""Verdicts on a log, and the reports."""
