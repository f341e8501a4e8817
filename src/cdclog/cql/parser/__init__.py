"""The CQL grammar: from text to syntax trees."""
