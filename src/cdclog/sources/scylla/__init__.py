"""Reads a table's CDC log, or its contents, from a running cluster. Only `driver` needs scylla-driver."""
