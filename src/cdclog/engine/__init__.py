"""The engine: Arrow-to-Arrow functions from mutations to log rows. It knows nothing of Spark or storage."""
