"""Row-level change events, with before and after images."""
