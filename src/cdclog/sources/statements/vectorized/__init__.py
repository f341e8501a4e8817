"""Reads CQL text a column at a time, as an application's statements differ mostly in their literals.

A statement without its literals is a prepared statement. The grammar binds each of those once, and the
literals of all its uses are then converted together. Whatever is in doubt, every fault included, is left
to the grammar, so this decides no meaning and words no error.
"""
