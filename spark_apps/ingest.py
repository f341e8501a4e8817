"""Parses a planned run's input and stages its writes."""

from cdclog.pipeline.ingest.stage import ingest
from cdclog.spark_entrypoint import main

if __name__ == "__main__":
    main(ingest)
