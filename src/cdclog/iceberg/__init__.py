"""Iceberg tables: data files, commits, scans and maintenance procedures."""
