"""`cdclog verify`: compares a table's state with the live table on a cluster."""
