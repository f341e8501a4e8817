"""Runs that take stored mutations out: reverts and erasures."""
