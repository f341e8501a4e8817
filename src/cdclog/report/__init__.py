"""Self-contained HTML pages about runs and their checks. Needs neither Spark nor Great Expectations."""
