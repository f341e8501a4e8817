"""`python -m benchmarks.small_runs COUNT SCHEMA CONFIG WAREHOUSE` ages a warehouse."""

from __future__ import annotations

import sys
from pathlib import Path

import cdclog
from benchmarks import workloads


def main(count: str, schema: str, config: str, warehouse: str) -> None:
    """One Spark application does all the runs."""
    for number in range(int(count)):
        file = workloads.write_text(workloads.small_run(number), Path(warehouse, "landing", f"{number}.cql"))
        cdclog.run(file, schema=schema, warehouse=warehouse, config=config)


if __name__ == "__main__":
    main(*sys.argv[1:])
