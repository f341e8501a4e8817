"""Cassandra's commit log, as it leaves it in `cdc_raw`."""
