"""From CQL statements to mutations."""
