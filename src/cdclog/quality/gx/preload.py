"""Imports Great Expectations in the background: it takes seconds, which can pass while Spark works."""

from contextlib import suppress
from functools import cache
from importlib import import_module
from threading import Thread


@cache
def preload() -> Thread:
    """Starts the import, once. Join the thread before importing GX yourself."""
    # Spark's client imports these as well, and two threads must not both be halfway through one package.
    for shared in ("pandas", "pyspark.sql"):
        import_module(shared)
    thread = Thread(target=_import_gx, name="cdclog-preload")
    thread.start()
    return thread


def _import_gx() -> None:
    with suppress(Exception):  # The real import meets the same error, and has a caller to tell.
        import_module("cdclog.quality.gx.builtin")
