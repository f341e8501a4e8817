"""Computes and stages one generation's log rows."""

from cdclog.pipeline.apps import main
from cdclog.pipeline.emit import emit

if __name__ == "__main__":
    main(emit, per_generation=True)
