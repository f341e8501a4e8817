"""Ways out: the log and the table as text."""
