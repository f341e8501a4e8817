"""Reads CQL text a column at a time, as an application's statements differ mostly in their literals.

A statement without its literals is a prepared statement. The parser binds each of those once, and the
literals of all its uses are then converted together. Anything unusual, every error included, falls back
to the parser, so this package defines no semantics and no messages.
"""
