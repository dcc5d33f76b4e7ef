"""HTTP and the reward join, around a `Bandit`."""
