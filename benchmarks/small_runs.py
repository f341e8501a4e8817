"""`python -m benchmarks.small_runs COUNT SCHEMA WAREHOUSE` ages a warehouse, in one Spark application."""

from __future__ import annotations

import sys
from pathlib import Path

import cdclog
from benchmarks import workloads

RUNS_PER_EXPIRE = 50


def main(count: str, schema: str, warehouse: str) -> None:
    for number in range(int(count)):
        file = workloads.write_text(workloads.small_run(number), Path(warehouse, "landing", f"{number}.cql"))
        cdclog.run(file, schema=schema, warehouse=warehouse)
        if (number + 1) % RUNS_PER_EXPIRE == 0:
            cdclog.expire(warehouse=warehouse)


if __name__ == "__main__":
    main(*sys.argv[1:])
