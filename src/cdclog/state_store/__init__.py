"""The warehouse: its control database, its run folders and its Iceberg tables."""
