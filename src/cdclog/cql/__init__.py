"""The CQL language: its grammar, types, values and schemas."""
