"""CQL values: literals, JSON, binary encodings and sort order."""
