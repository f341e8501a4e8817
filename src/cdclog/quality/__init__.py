"""Validates a log before it is published. It shares no code with the engine, so a bug cannot hide in both."""
