"""Runs a process, and measures its time and the memory of its family."""

from __future__ import annotations

import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field

import psutil

_PAUSE = 0.25


@dataclass
class Sample:
    seconds: float
    writes: int = 0
    stages: dict[str, float] = field(default_factory=dict)
    megabytes: dict[str, float] = field(default_factory=dict)  # the peak of each kind of process
    cores: float = 0  # how many were busy, on average
    output: str = ""


def kind_of(member: psutil.Process, driver: int) -> str:
    return "JVM" if member.name() == "java" else "driver" if member.pid == driver else "worker"


def measured(*arguments: object) -> Sample:
    """Takes the arguments for Python."""
    peaks: defaultdict[str, float] = defaultdict(float)
    command = [sys.executable, *map(str, arguments)]
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        started = time.monotonic()
        process = subprocess.Popen(command, stdout=out, stderr=err)
        family, looks, cpu_seconds = set(), 0, {}
        while process.poll() is None:
            with suppress(psutil.Error):
                if not looks % 4:  # Finding children is the costly part.
                    family |= {(driver := psutil.Process(process.pid)), *driver.children(recursive=True)}
            for member in family:
                with suppress(psutil.Error):
                    kind = kind_of(member, process.pid)
                    peaks[kind] = max(peaks[kind], member.memory_info().rss / 2**20)
                    cpu_seconds[member.pid] = (times := member.cpu_times()).user + times.system
            looks += 1
            with suppress(subprocess.TimeoutExpired):
                process.wait(_PAUSE if looks > 20 else _PAUSE / 10)
        seconds = time.monotonic() - started
        psutil.wait_procs(family, timeout=60)  # The JVM cleans up after its driver has gone.
        out.seek(0)
        err.seek(0)
        if process.returncode:
            sys.exit(f"{' '.join(command)} failed:\n{err.read()}")
        return Sample(
            seconds, megabytes=dict(peaks), cores=sum(cpu_seconds.values()) / seconds, output=out.read()
        )


def typical(samples: list[Sample]) -> Sample:
    """The median of each time, and the highest of each peak."""
    first = samples[0]
    return Sample(
        statistics.median(sample.seconds for sample in samples),
        first.writes,
        {name: statistics.median(sample.stages[name] for sample in samples) for name in first.stages},
        {kind: max(sample.megabytes.get(kind, 0) for sample in samples) for kind in first.megabytes},
        statistics.median(sample.cores for sample in samples),
    )
