"""`python -m tests.support.fetch_jars` starts Spark once, which fills Ivy's cache."""

import tempfile

from cdclog.api import open_warehouse
from cdclog.execution.spark_session import session

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, open_warehouse(folder, None, create=True) as warehouse:
        session(warehouse).stop()
