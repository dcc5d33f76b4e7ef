"""What may be played: a run's arms, and the candidates of each request."""
