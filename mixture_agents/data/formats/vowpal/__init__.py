"""Reads Vowpal Wabbit's contextual bandit logs. Actions count from 1; a cost is minus a reward."""
