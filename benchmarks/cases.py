"""The things that are timed. Each makes its input once, outside the time, and returns one sample."""

from __future__ import annotations

import shutil
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import pyarrow as pa

import cdclog
from benchmarks import workloads as w
from benchmarks.measure import Sample, measured

BASE, SMALL_RUN, TABLES = 5_000_000, 50_000, 60
RUNS_A_DAY = 288  # The DAGs' default is a run every five minutes, and `expire` once a day.


@dataclass(frozen=True)
class Bench:
    folder: Path
    scale: float

    def cases(self) -> dict[str, Callable[[], Sample]]:
        return {
            "empty": partial(self.reference, "empty"),
            "floor": partial(self.reference, "floor"),
            "window": partial(self.reference, "window"),
            "base": partial(self.rows, BASE),
            "show": self.show,
            "help": partial(measured, "-m", "cdclog", "--help"),
            "demo": lambda: measured("-m", "cdclog", "demo", "--warehouse", self.fresh("demo")),
            "cql": partial(self.text, "cql", w.as_cql),
            "enrich": self.enrich,
            "mixed": partial(self.text, "mixed", w.as_mixed_cql),
            "2M": partial(self.rows, 2_000_000),
            "20M": partial(self.rows, 20_000_000),
            "one partition": self.one_partition,
            "2 GB": partial(self.text, "2 GB", w.as_cql, 20_000_000, 2 * 10**9),
            "on 1M": partial(self.increment, 1_000_000, 0),
            "on 10M": partial(self.increment, 10_000_000, 0),
            "late on 1M": partial(self.increment, 1_000_000, 0.01),
            "late on 10M": partial(self.increment, 10_000_000, 0.01),
            "1 table": partial(self.tables, 1),
            "60 tables": partial(self.tables, TABLES),
            "2,000 files": partial(self.tiny_files, 2_000),
            "20,000 files": partial(self.tiny_files, 20_000),
            "run 2": partial(self.after_small_runs, 1),
            "run 200": partial(self.after_small_runs, 199),
            "unexpired": partial(self.after_small_runs, 199, RUNS_A_DAY),
        }

    def scaled(self, count: int) -> int:
        return max(1, round(count * self.scale))

    def fresh(self, name: str) -> Path:
        shutil.rmtree(folder := self.folder / "out" / name, ignore_errors=True)
        return folder

    def made(self, name: str, make: Callable[[Path], object]) -> Path:
        if not (path := self.folder / "in" / name).exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            make(path)
        return path

    def schema(self, name: str, text: str) -> Path:
        return self.made(f"{name}.schema.cql", lambda file: file.write_text(text))

    def updates(self, count: int) -> Path:
        return self.made(f"{count}", partial(w.write_parquet, w.updates(self.scaled(count))))

    def run(self, warehouse: Path, source: Path, *options: object, schema: Path | None = None) -> Sample:
        schema = schema or self.schema("base", w.schema())
        sample = measured(
            "-m", "cdclog", "run", source, "--schema", schema, "--warehouse", warehouse, *options
        )
        summary = cdclog.status(warehouse=warehouse).runs[0].summary
        assert summary
        stages: defaultdict[str, float] = defaultdict(float)
        for label, seconds in summary.seconds.items():
            stages[label.split()[0]] += seconds
        return replace(sample, writes=sum(t.writes for t in summary.tables.values()), stages=dict(stages))

    def reference(self, job: str) -> Sample:
        if job == "empty":
            return measured("-m", "benchmarks.references", job)
        sample = measured("-m", "benchmarks.references", job, self.updates(BASE), self.fresh(job))
        return replace(sample, writes=self.scaled(BASE), stages={"emit": float(sample.output)})

    def rows(self, count: int) -> Sample:
        return self.run(self.fresh("base" if count == BASE else "other"), self.updates(count), "--table", "t")

    def show(self) -> Sample:
        warehouse = self.folder / "out" / "base"
        return measured("-m", "cdclog", "show", "t", "--key", "pk=7", "--warehouse", warehouse)

    def text(
        self,
        name: str,
        spell: Callable[[Iterable[pa.RecordBatch]], Iterable[pa.Array]],
        count: int = BASE,
        most_bytes: int = 0,
    ) -> Sample:
        lines, limit = spell(w.updates(self.scaled(count))), most_bytes and self.scaled(most_bytes)
        source = self.made(f"{name}.cql", lambda file: w.write_text(lines, file, limit))
        schema = self.schema(name, w.schema(columns=w.COLUMNS | (w.COLLECTIONS if name == "mixed" else {})))
        return self.run(self.fresh("other"), source, schema=schema)

    def enrich(self) -> Sample:
        source = self.made("log", partial(w.write_parquet, w.as_delta_log(w.updates(self.scaled(BASE)))))
        return self.run(self.fresh("other"), source, "--table", "t")

    def one_partition(self) -> Sample:
        writes = w.in_one_partition(self.scaled(2_000_000), self.scaled(10_000))
        return self.run(
            self.fresh("other"), self.made("hot", partial(w.write_parquet, writes)), "--table", "t"
        )

    def restored(self, name: str, build: Callable[[Path], object]) -> Path:
        """A warehouse as `build` left it. A copy is put back in its place, so it needs no `relocate`."""
        warehouse = self.fresh(name)

        def back_up(copy: Path) -> None:
            build(warehouse)
            warehouse.rename(copy)

        return Path(shutil.copytree(self.made(f"warehouse {name}", back_up), warehouse))

    def increment(self, stored: int, late: float) -> Sample:
        warehouse = self.restored(f"{stored}", lambda at: self.run(at, self.updates(stored), "--table", "t"))
        first = self.scaled(stored)
        writes = w.updates(self.scaled(SMALL_RUN), first, first // w.WRITES_PER_PARTITION, late)
        source = self.made(f"{stored}+{late}", partial(w.write_parquet, writes))
        return self.run(warehouse, source, "--table", "t")

    def tables(self, count: int) -> Sample:
        names = [f"t{number}" for number in range(count)]
        lines = (some for name in names for some in w.as_cql(w.updates(1000), name))
        source = self.made(f"{count} tables.cql", partial(w.write_text, lines))
        schema = self.schema(f"{count} tables", "".join(map(w.schema, names)))
        return self.run(self.fresh("other"), source, schema=schema)

    def tiny_files(self, count: int) -> Sample:
        def write(folder: Path) -> None:
            folder.mkdir()
            lines = (line for some in w.as_cql(w.updates(self.scaled(count))) for line in some.to_pylist())
            for number, line in enumerate(lines):
                (folder / f"{number}.cql").write_text(line)

        return self.run(self.fresh("other"), self.made(f"{count} files", write))

    def after_small_runs(self, runs: int, runs_per_expire: int = 50) -> Sample:
        runs, schema = self.scaled(runs), self.schema("base", w.schema())
        earlier = partial(measured, "-m", "benchmarks.small_runs", runs, runs_per_expire, schema)
        warehouse = self.restored(f"after {runs} by {runs_per_expire}", earlier)
        source = self.made(f"run {runs}.cql", partial(w.write_text, w.small_run(runs)))
        return self.run(warehouse, source)
