"""The ingest stage: from splits to staged mutations."""
