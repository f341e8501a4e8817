"""The engine: Arrow-to-Arrow functions from writes to log rows. It knows nothing of Spark or storage."""
