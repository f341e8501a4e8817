"""Helpers for Arrow and NumPy arrays."""
