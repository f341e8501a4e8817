"""`make bench`."""

from __future__ import annotations

import argparse
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from benchmarks import results
from benchmarks.agreement import require_same_rows
from benchmarks.cases import Bench
from benchmarks.measure import Sample, measured


def main() -> None:
    names = list(Bench(Path(), 1).cases())
    parser = argparse.ArgumentParser(
        prog="make bench ARGS=", description="Times cdclog beside reference jobs."
    )
    parser.add_argument(
        "--cases", nargs="+", choices=names, default=names, metavar="CASE", help=", ".join(names)
    )
    parser.add_argument("--scale", type=float, default=1, help="a factor for every size")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--once", nargs="+", choices=names, default=[], metavar="CASE", help="not repeated")
    parser.add_argument("--against", default="HEAD", metavar="COMMIT", help="for the case base, earlier")
    parser.add_argument("--output", type=Path, default=Path("bench-results"), help="for the results")
    arguments = parser.parse_args()
    if "show" in arguments.cases and "base" not in arguments.cases:
        parser.error("the case show reads the log of the case base")
    arguments.output.mkdir(parents=True, exist_ok=True)

    samples: defaultdict[str, list[Sample]] = defaultdict(list)
    with tempfile.TemporaryDirectory(prefix="cdclog-bench-") as folder:
        bench = Bench(Path(folder), arguments.scale, arguments.against)
        measured("-m", "cdclog", "demo", "--warehouse", bench.fresh("demo"))  # fetches the jars
        # Round by round, so that a slow spell of the machine falls on every case alike.
        for round_ in range(arguments.repeats):
            for name, case in bench.cases().items():
                if name in arguments.cases and not (round_ and name in arguments.once):
                    found = case()
                    for label, sample in (found if isinstance(found, dict) else {name: found}).items():
                        samples[label].append(sample)
                        print(f"{label}: {sample.seconds:.1f} s {sample.stages or ''}", file=sys.stderr)
                    results.write(samples, arguments.output)
            if not round_ and {"window", "base"} <= set(samples):
                rows = require_same_rows(bench.folder / "out" / "window", bench.folder / "out" / "base")
                print(f"The window job and cdclog give the same {rows:,} rows.", file=sys.stderr)
    print((arguments.output / "results.md").read_text())


if __name__ == "__main__":
    main()
