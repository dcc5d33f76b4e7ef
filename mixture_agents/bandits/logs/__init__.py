"""The production loop: decisions written down, learnt from, and used to judge policies."""
