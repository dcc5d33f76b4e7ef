"""Networks, distributions and normalisers: what acts, with no optimiser and no loss."""
