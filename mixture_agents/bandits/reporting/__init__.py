"""What a log or a run shows, for the person who owns the product."""
