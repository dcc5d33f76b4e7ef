"""The columns that logs, requests and tables of items have besides their features."""
