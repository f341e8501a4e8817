"""Serializers: CQL scripts and Debezium envelopes."""
