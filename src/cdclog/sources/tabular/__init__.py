"""From table rows and CDC log rows to mutations."""
