"""The Great Expectations integration."""
