"""The current table and the history table: a base table's rows as SELECT shows them, now and over time."""
