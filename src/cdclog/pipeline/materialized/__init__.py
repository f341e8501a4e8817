"""The current table and the history table, as outputs of a run."""
