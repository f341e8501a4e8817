"""The ScyllaDB source: reads a table's CDC log, or a snapshot of it. Only `driver` needs scylla-driver."""
