"""The state store: what is published, the runs, the generations and the sources' offsets."""
