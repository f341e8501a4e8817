"""Computes and stages one generation's log rows."""

from cdclog.pipeline.emit import emit
from cdclog.spark_entrypoint import main

if __name__ == "__main__":
    main(emit, per_generation=True)
