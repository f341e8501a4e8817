"""Counts the violations of the built-in rules.

`reconciliation.py` has those that compare the log with the writes. The other modules need only the log.
"""
