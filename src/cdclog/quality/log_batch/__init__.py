"""Decodes a chunk of log rows for the rules. In these names, a `batch` is a CDC batch, not an Arrow one."""
