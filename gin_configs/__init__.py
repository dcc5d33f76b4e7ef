"""The shipped gin files, one for each method."""
