"""`python -m benchmarks.small_runs COUNT RUNS_PER_EXPIRE SCHEMA WAREHOUSE` ages a warehouse."""

from __future__ import annotations

import sys
from pathlib import Path

import cdclog
from benchmarks import workloads


def main(count: str, runs_per_expire: str, schema: str, warehouse: str) -> None:
    """One Spark application does all the runs."""
    for number in range(int(count)):
        file = workloads.write_text(workloads.small_run(number), Path(warehouse, "landing", f"{number}.cql"))
        cdclog.run(file, schema=schema, warehouse=warehouse)
        if (number + 1) % int(runs_per_expire) == 0:
            cdclog.expire(warehouse=warehouse)


if __name__ == "__main__":
    main(*sys.argv[1:])
