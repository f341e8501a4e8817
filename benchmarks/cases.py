"""The things that are timed. Each makes its input once, outside the time, and returns its sample."""

from __future__ import annotations

import io
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tarfile
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from unittest import mock

import pyarrow as pa

import cdclog
from benchmarks import following, replicas
from benchmarks import workloads as w
from benchmarks.agreement import require_same_log
from benchmarks.measure import Sample, measured

BASE, SMALL_RUN, TABLES = 5_000_000, 50_000, 60
STEADY_SECONDS = 1800


@dataclass(frozen=True)
class Bench:
    folder: Path
    scale: float
    against: str = "HEAD"  # the commit of the case "base, earlier"
    has_both: bool = False  # the current table and the history table are on

    def cases(self) -> dict[str, Callable[[], Sample | dict[str, Sample]]]:
        both = replace(self, has_both=True)
        return {
            "empty": partial(self.reference, "empty"),
            "window": partial(self.reference, "window"),
            "lean": partial(self.reference, "lean"),
            "base, earlier": self.earlier,
            "base": partial(self.rows, BASE),
            "base, both": partial(both.rows, BASE),
            "show": self.show,
            "help": partial(measured, "-m", "cdclog", "--help"),
            "demo": lambda: measured("-m", "cdclog", "demo", "--warehouse", self.fresh("demo")),
            "cql": partial(self.text, "cql", w.as_cql),
            "records": partial(self.text, "records", w.as_statement_records),
            "enrich": self.enrich,
            "commitlog": self.commit_log,
            "mixed": partial(self.text, "mixed", w.as_mixed_cql),
            "2M": partial(self.rows, 2_000_000),
            "20M": partial(self.rows, 20_000_000),
            "one partition": self.one_partition,
            "2 GB": partial(self.text, "2 GB", w.as_cql, 20_000_000, 2 * 10**9),
            "busy 300k": partial(self.on_busy_partitions, 300_000, 0),
            "busy 6M": partial(self.on_busy_partitions, 6_000_000, 0),
            "late 300k": partial(self.on_busy_partitions, 300_000, 0.01),
            "late 6M": partial(self.on_busy_partitions, 6_000_000, 0.01),
            "wide 5k": partial(self.on_wide_partitions, 5_000),
            "wide 100k": partial(self.on_wide_partitions, 100_000),
            "wide 100k, both": partial(both.on_wide_partitions, 100_000),
            "very late 1M": partial(self.very_late, 1_000_000),
            "very late 10M": partial(self.very_late, 10_000_000),
            "expire 1M": partial(self.expire, 1_000_000),
            "expire 10M": partial(self.expire, 10_000_000),
            "revert 1M": partial(self.removal, 1_000_000, "revert", "--run", 1),
            "revert 10M": partial(self.removal, 10_000_000, "revert", "--run", 1),
            "erase 1M": partial(self.removal, 1_000_000, "erase", "t", "--key", "pk=7"),
            "erase 10M": partial(self.removal, 10_000_000, "erase", "t", "--key", "pk=7"),
            "1 table": partial(self.tables, 1),
            "60 tables": partial(self.tables, TABLES),
            "2,000 files": partial(self.tiny_files, 2_000),
            "20,000 files": partial(self.tiny_files, 20_000),
            "run 2": partial(self.after_small_runs, 1),
            "run 200": partial(self.after_small_runs, 199),
            "run 2, both": partial(both.after_small_runs, 1),
            "run 200, both": partial(both.after_small_runs, 199),
            "DAG": self.dag,
            "follow": self.follow,
            "follow, both": both.follow,
            "steady": self.steady,
            "steady, both": both.steady,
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

    def named(self, name: str) -> str:
        return f"{name}, both" if self.has_both else name

    @property
    def config(self) -> Path:
        text = '[tables."*"]\ncurrent = true\nhistory = true\n' if self.has_both else ""
        return self.made(f"{self.named('settings')}.toml", lambda file: file.write_text(text))

    def updates(self, count: int) -> Path:
        return self.made(f"{count}", partial(w.write_parquet, w.updates(self.scaled(count))))

    def run(self, warehouse: Path, source: Path, *options: object, schema: Path | None = None) -> Sample:
        schema = schema or self.schema("base", w.schema())
        options = *options, "--schema", schema, "--warehouse", warehouse, "--config", self.config
        sample = measured("-m", "cdclog", "run", source, *options)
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
        name = "base" if count == BASE and not self.has_both else "other"
        return self.run(self.fresh(name), self.updates(count), "--table", "t")

    def earlier(self) -> Sample:
        def check_out(folder: Path) -> None:
            archive = subprocess.run(["git", "archive", self.against], check=True, capture_output=True).stdout
            with tarfile.open(fileobj=io.BytesIO(archive)) as files:
                files.extractall(folder, filter="data")

        with mock.patch.dict(os.environ, PYTHONPATH=str(self.made("earlier", check_out) / "src")):
            return self.run(self.fresh("other"), self.updates(BASE), "--table", "t")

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
        source = self.made(
            f"{name}.{'jsonl' if name == 'records' else 'cql'}", lambda file: w.write_text(lines, file, limit)
        )
        schema = self.schema(name, w.schema(columns=w.COLUMNS | (w.COLLECTIONS if name == "mixed" else {})))
        return self.run(self.fresh("other"), source, schema=schema)

    def enrich(self) -> Sample:
        source = self.made("log", partial(w.write_parquet, w.as_delta_log(w.updates(self.scaled(BASE)))))
        return self.run(self.fresh("other"), source, "--table", "t")

    def segments(self) -> list[Path]:
        """Each replica's folder."""
        size = min(max(self.scaled(replicas.SEGMENT_BYTES), 2**16), replicas.SEGMENT_BYTES)
        write = partial(replicas.write, w.updates(self.scaled(replicas.WRITES)), segment_bytes=size)
        return sorted(self.made("replicas", write).iterdir())

    def commit_log(self) -> dict[str, Sample]:
        rows = self.run(from_rows := self.fresh("parquet"), self.updates(replicas.WRITES), "--table", "t")
        (first, *others), schema = self.segments(), self.schema("replicas", replicas.SCHEMA)
        images = "--preimage", "full", "--postimage"
        segments = self.run(warehouse := self.fresh("other"), first, *others, *images, schema=schema)
        same = require_same_log(from_rows, warehouse)
        print(f"Parquet and the segments give the same {same:,} rows.", file=sys.stderr)
        # The summary counts each replica's copy of a write.
        return {"Parquet": rows, "commitlog": replace(segments, writes=rows.writes)}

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

    def run_of(self, warehouse: Path, name: str, writes: Iterable[pa.RecordBatch]) -> Sample:
        return self.run(warehouse, self.made(name, partial(w.write_parquet, writes)), "--table", "t")

    def on_busy_partitions(self, stored: int, late: float) -> Sample:
        name, first = f"busy {stored}", self.scaled(stored)
        warehouse = self.restored(name, lambda at: self.run_of(at, name, w.busy_updates(first)))
        return self.run_of(warehouse, f"{name}+{late}", w.busy_updates(self.scaled(SMALL_RUN), first, late))

    def on_wide_partitions(self, rows: int) -> Sample:
        name, first = f"wide {rows}", self.scaled(rows * w.WIDE_PARTITIONS)
        warehouse = self.restored(self.named(name), lambda at: self.run_of(at, name, w.new_rows(first)))
        return self.run_of(warehouse, f"{name}+", w.new_rows(self.scaled(SMALL_RUN), first))

    def one_percent_due(self, stored: int) -> Path:
        """The base workload in two runs, of which the first is past the log's ttl."""
        due, partitions = self.scaled(stored // 100), self.scaled(stored // w.WRITES_PER_PARTITION)

        def build(warehouse: Path) -> None:
            self.run_of(warehouse, f"{stored} due", w.updates(due, 0, partitions))
            self.run_of(warehouse, f"{stored} kept", w.updates(99 * due, due, partitions))
            with closing(sqlite3.connect(warehouse / "cdclog.db")) as state, state:
                state.execute("UPDATE runs SET updated = updated - 2 * 86400000000 WHERE id = 1")

        return self.restored(f"{stored}", build)

    def very_late(self, stored: int) -> Sample:
        first = self.scaled(stored)
        writes = w.updates(self.scaled(SMALL_RUN), first, first // w.WRITES_PER_PARTITION, 0.01)
        return self.run_of(self.one_percent_due(stored), f"{stored}+", writes)

    def expire(self, stored: int) -> Sample:
        before = cdclog.status(warehouse=(warehouse := self.one_percent_due(stored))).tables[0].log_rows
        sample = measured("-m", "cdclog", "expire", "--warehouse", warehouse)
        assert 0 < before - cdclog.status(warehouse=warehouse).tables[0].log_rows < before / 50
        return sample

    def removal(self, stored: int, *words: object) -> Sample:
        before = cdclog.status(warehouse=(warehouse := self.one_percent_due(stored))).tables[0].log_rows
        sample = measured("-m", "cdclog", *words, "--warehouse", warehouse)
        assert cdclog.status(warehouse=warehouse).tables[0].log_rows < before
        return sample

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

    def aged(self, runs: int) -> Path:
        """With no `expire`, as late in a day on the DAGs' default schedules."""
        schema = self.schema("base", w.schema())
        earlier = partial(measured, "-m", "benchmarks.small_runs", runs, schema, self.config)
        return self.restored(self.named(f"after {runs}"), earlier)

    def small_run(self, number: int) -> Path:
        return self.made(f"run {number}.cql", partial(w.write_text, w.small_run(number)))

    def after_small_runs(self, runs: int) -> Sample:
        return self.run(self.aged(self.scaled(runs)), self.small_run(self.scaled(runs)))

    def dag(self) -> Sample:
        def test(warehouse: Path, number: int) -> Sample:
            conf = {"inputs": [str(self.small_run(number))], "schema": str(self.schema("base", w.schema()))}
            words = "dags", "test", "cdc_pipeline", "--conf", json.dumps(conf)
            sample = measured("-m", "cdclog", "airflow", "--warehouse", warehouse, "--", *words)
            assert [run.status for run in cdclog.status(warehouse=warehouse).runs] == ["published"] * (
                number + 1
            )
            return sample

        return test(self.restored("DAG", lambda at: test(at, 0)), 1)

    def follow(self) -> Sample:
        with following.following(self.aged(1), self.fresh("landing")) as follower:
            return following.single_files(follower)

    def steady(self) -> dict[str, Sample]:
        self.run(warehouse := self.fresh("steady"), self.schema("base", w.schema()))
        with following.following(warehouse, self.fresh("landing")) as follower:
            first, last = following.steady_load(follower, max(self.scaled(STEADY_SECONDS), 6))
        return {self.named("steady, first"): first, self.named("steady, last"): last}
