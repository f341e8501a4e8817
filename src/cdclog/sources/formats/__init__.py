"""CSV, JSON and Parquet readers."""
