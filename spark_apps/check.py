"""Judges one generation's staged rows with the quality suites."""

from cdclog.pipeline.check import check
from cdclog.spark_entrypoint import main

if __name__ == "__main__":
    main(check, per_generation=True)
