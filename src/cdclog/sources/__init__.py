"""Readers: each turns input files into the one form of a write."""
