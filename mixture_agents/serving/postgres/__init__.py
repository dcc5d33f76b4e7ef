"""Any number of identical servers, which keep everything in one PostgreSQL database."""
