"""`python -m tests.support.killable POINT ARGS...` runs cdclog, and SIGKILLs it and its JVM at that point."""

import os
import signal
import sys

from cdclog.cli.main import execute
from cdclog.iceberg.table import IcebergTable
from cdclog.state_store.runs import Runs


def die_after(owner, name, when=lambda *_, **__: True):
    real = getattr(owner, name)

    def fatal(*arguments, **keywords):
        result = real(*arguments, **keywords)
        if when(*arguments, **keywords):
            os.killpg(0, signal.SIGKILL)
        return result

    setattr(owner, name, fatal)


# In order. The fault campaign covers the steps between them.
POINTS = {
    "writes committed": (IcebergTable, "commit", lambda table, *_, **__: "writes_" in table.name),
    "log committed": (IcebergTable, "commit", lambda table, *_, **__: "_cdc_log" in table.name),
    "inside the last transaction": (Runs, "finish"),
    "published": (Runs, "note_cleaned"),
}

if __name__ == "__main__":
    assert os.getpgid(0) == os.getpid(), "start this in a session of its own: it kills its process group"
    die_after(*POINTS[sys.argv[1]])
    sys.exit(execute(sys.argv[2:]))
