"""Reads the published log and table state."""
