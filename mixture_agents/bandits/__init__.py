"""The `Bandit`: arms, a mixture and a ledger, which decide, learn from logs and are judged."""
