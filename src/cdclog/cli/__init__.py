"""The `cdclog` command."""
