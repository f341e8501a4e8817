"""Sources of input, and the readers that turn it into mutations. Start at `base.py`."""
