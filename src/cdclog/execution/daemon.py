"""Spark's Python daemon for a local master. It imports what tasks need once, before it forks the workers."""

import gc
import sys
from importlib import import_module
from pathlib import Path

# Arrow imports pandas when it first converts a value.
_PRELOADED = ("pandas", "pyspark.worker", "cdclog.pipeline.emit", "cdclog.pipeline.check_job")


def prefer_installed_pyspark() -> None:
    """Spark puts PySpark's archives first on the path. They lack bytecode, and each task reindexes them."""

    def is_duplicate(entry: str) -> bool:
        return any((folder / "java_gateway.py").exists() for folder in Path(entry).parents)

    for entry in list(filter(is_duplicate, sys.path)):
        sys.path.remove(entry)
        sys.path_importer_cache.pop(entry, None)


if __name__ == "__main__":
    prefer_installed_pyspark()
    for name in _PRELOADED:
        import_module(name)
    gc.freeze()  # A worker collects garbage after each task.
    import_module("pyspark.daemon").manager()
