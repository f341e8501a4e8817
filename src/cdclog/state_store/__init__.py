"""The state store, in SQLite or PostgreSQL. Only this package runs SQL."""
