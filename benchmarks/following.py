"""Feeds files to `cdclog run --follow`, and measures each one's delay from its arrival to its publication."""

from __future__ import annotations

import itertools
import json
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil
import pyarrow as pa

from benchmarks import workloads as w
from benchmarks.measure import Sample, kind_of
from cdclog import times
from cdclog.api import open_warehouse

RATE = 2000  # writes a second, in one file


@dataclass
class Follower:
    process: subprocess.Popen[bytes]
    warehouse: Path
    landing: Path
    first_run: int
    arrivals: list[float] = field(default_factory=list)

    def deliver(self, lines: Iterable[pa.Array]) -> None:
        file = w.write_text(lines, self.landing / f"{len(self.arrivals)}.tmp")
        self.arrivals.append(time.time())
        file.rename(file.with_suffix(".cql"))

    def delays(self) -> list[float]:
        """Waits for every file. They are published in the order of their names."""
        while len(published := self._publications()) < len(self.arrivals):
            if self.process.poll() is not None:
                sys.exit(f"the follower failed:\n{self.landing.with_suffix('.log').read_text()[-4000:]}")
            time.sleep(0.5)
        return [end - start for start, end in zip(self.arrivals, published, strict=True)]

    def _publications(self) -> list[float]:
        with open_warehouse(self.warehouse, None) as opened:
            runs = opened.state.runs.published_after(self.first_run)
        files = (json.loads(run.summary or "")["input"]["files"] for run in runs)
        return [
            run.updated / times.SECOND for run, count in zip(runs, files, strict=True) for _ in range(count)
        ]

    def megabytes(self) -> dict[str, float]:
        """By the kind of process, all workers together."""
        driver, found = psutil.Process(self.process.pid), dict[str, float]()
        for member in (driver, *driver.children(recursive=True)):
            with suppress(psutil.Error):
                kind = kind_of(member, driver.pid)
                found[kind] = found.get(kind, 0) + member.memory_info().rss / 2**20
        return found


@contextmanager
def following(warehouse: Path, landing: Path) -> Iterator[Follower]:
    """On a warehouse that has the table, and remembers its settings."""
    landing.mkdir()
    with open_warehouse(warehouse, None) as opened:
        first_run = opened.state.runs.next_id() - 1
    command = [sys.executable, "-m", "cdclog", "run", str(landing), "--follow", "--warehouse", str(warehouse)]
    with (
        (log := landing.with_suffix(".log")).open("w") as out,
        subprocess.Popen(command, stdout=out, stderr=out) as process,
    ):
        try:
            while "Following" not in log.read_text() and process.poll() is None:
                time.sleep(0.2)
            yield Follower(process, warehouse, landing, first_run)
        finally:
            process.terminate()


def single_files(follower: Follower, count: int = 15) -> Sample:
    """Each arrives at a random moment, once the one before is published."""
    chance = random.Random(0)
    for number in range(1, count + 1):
        time.sleep(chance.uniform(1, 2))
        follower.deliver(w.small_run(number))
        delays = follower.delays()
    return Sample(statistics.median(delays), megabytes=follower.megabytes())


def steady_load(follower: Follower, seconds: int) -> list[Sample]:
    """For the first sixth of the time and for the last: the mean delay, and the peak of memory."""
    began, memory = time.time(), []
    for second in range(seconds):
        time.sleep(max(0, began + second - time.time()))
        follower.deliver(w.as_cql(w.live_updates(RATE, second, round(began * times.SECOND))))
        memory.append(follower.megabytes())
    delays, size = follower.delays(), seconds // 6
    for part in itertools.pairwise(range(0, seconds + 1, size)):
        own = slice(*part)
        peak = max(sum(found.values()) for found in memory[own])
        print(f"  from {part[0]} s: {statistics.mean(delays[own]):.2f} s, {peak:,.0f} MB", file=sys.stderr)
    return [
        Sample(
            statistics.mean(delays[own]), megabytes=max(memory[own], key=lambda found: sum(found.values()))
        )
        for own in (slice(size), slice(-size, None))
    ]
