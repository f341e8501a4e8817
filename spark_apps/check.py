"""Judges one generation's staged rows with the quality suites."""

from cdclog.pipeline.apps import main
from cdclog.pipeline.check import check

if __name__ == "__main__":
    main(check, per_generation=True)
