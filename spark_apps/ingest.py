"""Parses a planned run's input and stages its writes."""

from cdclog.pipeline.apps import main
from cdclog.pipeline.ingest import ingest

if __name__ == "__main__":
    main(ingest)
