"""Commits a checked run to Iceberg."""

from cdclog.pipeline.publish import publish
from cdclog.spark_entrypoint import main

if __name__ == "__main__":
    main(publish)
