"""Who plays whom: pools of snapshots, matchmaking, results and ratings."""
