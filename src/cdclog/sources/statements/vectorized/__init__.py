"""Reads statements a column at a time, as an application's differ mostly in their literals.

A statement, or a statement record, without its literals is a prepared statement. The parser binds each of
those once, and the literals of all its uses are then converted together. Anything unusual, every error
included, falls back to the parser, so this package defines no semantics and no messages.
"""
