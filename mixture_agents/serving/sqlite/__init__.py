"""One server, with its decisions in SQLite and its checkpoints in the run directory."""
