"""Commits a checked run to Iceberg."""

from cdclog.pipeline.apps import main
from cdclog.pipeline.publish import publish

if __name__ == "__main__":
    main(publish)
