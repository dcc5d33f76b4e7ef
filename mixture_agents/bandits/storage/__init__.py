"""A bandit as a run directory, and the reverse."""
