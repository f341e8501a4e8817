"""Exports change events: to a stream, to a folder or to Kafka."""
