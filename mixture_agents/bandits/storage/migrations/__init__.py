"""Reads what earlier releases stored. Nothing outside this folder knows their formats."""
