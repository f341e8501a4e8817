"""`cdclog audit`: checks an export of another system's log."""
