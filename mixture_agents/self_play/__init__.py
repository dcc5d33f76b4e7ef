"""Self-play: a learner, its past snapshots as opponents, and their ratings."""
