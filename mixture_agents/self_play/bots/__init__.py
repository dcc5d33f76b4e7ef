"""Trained policies as players: their exports, their matches and their scores."""
