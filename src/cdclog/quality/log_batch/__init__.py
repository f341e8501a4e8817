"""A batch of log rows, decoded for the rules."""
