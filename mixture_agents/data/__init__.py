"""Files and tables in memory become typed batches, and then features. It knows no learner."""
