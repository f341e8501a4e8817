"""`python -m tests.support.killable SIGNAL POINT ARGS...` runs cdclog, and signals it and its JVM there."""

import os
import signal
import sys

from cdclog.cli.main import execute
from cdclog.execution.spark import SparkExecutor
from cdclog.iceberg.table import IcebergTable
from cdclog.state_store.runs import Runs


def signal_after(number, owner, name, when=lambda *_, **__: True):
    real = getattr(owner, name)

    def fatal(*arguments, **keywords):
        result = real(*arguments, **keywords)
        if when(*arguments, **keywords):
            os.killpg(0, number)
        return result

    setattr(owner, name, fatal)


# In order. The fault campaign covers the steps between them.
POINTS = {
    "writes committed": (IcebergTable, "commit", lambda table, *_, **__: "writes_" in table.name),
    "log committed": (IcebergTable, "commit", lambda table, *_, **__: "_cdc_log" in table.name),
    "inside the last transaction": (Runs, "finish"),
    "published": (Runs, "note_cleaned"),
}
OTHER_POINTS = {"decided": (Runs, "decide"), "purging": (IcebergTable, "rewrite_manifests")}

if __name__ == "__main__":
    assert os.getpgid(0) == os.getpid(), "start this in a session of its own: it kills its process group"
    SparkExecutor.concurrently = lambda _, job, items: list(map(job, items))  # so the points come in order
    signal_after(signal.Signals[sys.argv[1]], *(POINTS | OTHER_POINTS)[sys.argv[2]])
    sys.exit(execute(sys.argv[3:]))
