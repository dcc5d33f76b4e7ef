"""The one training loop and its run directory. It knows no algorithm."""
