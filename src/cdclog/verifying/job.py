"""The Spark job: sends each stored mutation to the task that reads its token range from the cluster."""

from __future__ import annotations

import json
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field, replace
from itertools import chain, islice
from typing import IO

import numpy as np

from cdclog.engine.columnar.arrays import numbers
from cdclog.execution.base import Batches, Dataset, Executor
from cdclog.execution.external_sort import coalesced
from cdclog.execution.shuffle import BATCH_BYTES, BY_TOKEN, deserialized, scan_tasks, serialized
from cdclog.filesystem import written_whole
from cdclog.iceberg.file_scan import FileScan
from cdclog.quality.log_batch.digests import shortened
from cdclog.sources.scylla.client import Connection
from cdclog.sources.scylla.config import ClusterSettings
from cdclog.sources.scylla.splits import token_scans
from cdclog.verifying.differences import (
    DIFFERENCES,
    EXPIRY_MARGIN,
    Difference,
    Outcome,
    Pair,
    described,
    judged,
    paired,
)
from cdclog.verifying.live_rows import live_rows
from cdclog.verifying.plan import Comparison
from cdclog.verifying.stored_rows import stored_rows

MAX_SAMPLES = 20  # of each kind of difference
_MAX_SAMPLE_CHARACTERS = 200  # of a value
_DESCRIBED_AT_ONCE = 1000


@dataclass
class Tally:
    counts: Counter[Outcome] = field(default_factory=Counter)
    samples: list[Difference] = field(default_factory=list)

    def sample(self, differences: Iterable[Difference]) -> None:
        kept = Counter(difference.kind for difference in self.samples)
        for difference in differences:
            kept[difference.kind] += 1
            if kept[difference.kind] <= MAX_SAMPLES:
                self.samples.append(_shortened(difference))


def compare(
    executor: Executor[Dataset],
    comparison: Comparison,
    files: Sequence[FileScan],
    settings: ClusterSettings,
    folder: str,
) -> Tally:
    """Each task lists all of its differences in a file in the folder, and returns the first few."""
    tasks = scan_tasks(files, executor.cores)
    ends = np.array([scan.last for scan in token_scans(settings.tasks)])

    def send(task: int) -> Iterator[tuple[int, int | bytes]]:
        if not task:  # A range is read even if the warehouse has nothing in it.
            yield from ((number, number) for number in range(len(ends)))
        batches = (batch for file in tasks[task] for batch in file.read())
        for batch in coalesced(batches, lambda batch: batch.nbytes / BATCH_BYTES):
            ranges = np.searchsorted(ends, numbers(batch["token"]))
            for number in np.unique(ranges).tolist():
                yield number, serialized(BY_TOKEN.keyed(batch.filter(ranges == number)))

    def receive(parts: Iterable[int | bytes]) -> Tally:
        ranges: list[int] = []

        def to_sort() -> Batches:
            for part in parts:
                if isinstance(part, int):
                    ranges.append(part)
                else:
                    yield deserialized(part)

        in_order = BY_TOKEN.sorted(to_sort())
        mutations = chain(list(islice(in_order, 1)), in_order)  # A sort reads everything first.
        return _compare_ranges(comparison, mutations, sorted(ranges), settings, folder)

    whole = Tally()
    for tally in executor.map_reduce(send, range(len(tasks)), receive, len(ends)):
        whole.counts += tally.counts
        whole.sample(tally.samples)
    return whole


def _compare_ranges(
    comparison: Comparison, mutations: Batches, ranges: list[int], settings: ClusterSettings, folder: str
) -> Tally:
    tally, all_scans = Tally(), token_scans(settings.tasks)
    scans = [replace(all_scans[number], bypasses_cache=comparison.is_scylla) for number in ranges]
    with Connection(settings.shared_by(settings.tasks)) as connection, ExitStack() as stack:
        started = connection.now()
        skew = started - time.monotonic_ns() // 1000
        # From a little earlier, so that we have every cell which the cluster may not have expired yet.
        ours = stored_rows(comparison, mutations, started - EXPIRY_MARGIN)
        theirs = chain.from_iterable(live_rows(comparison, connection, scan) for scan in scans)

        def differing() -> Iterator[tuple[Outcome, Pair]]:
            for pair in paired(ours, theirs):
                outcome = judged(comparison, *pair, skew + time.monotonic_ns() // 1000)
                tally.counts[outcome] += 1
                if outcome in DIFFERENCES:
                    yield outcome, pair

        found = differing()
        file: IO[bytes] | None = None
        while some := list(islice(found, _DESCRIBED_AT_ONCE)):
            name = f"{folder}/{comparison.ours.full_name}-{ranges[0]:04}.jsonl"
            file = file or stack.enter_context(written_whole(name))
            differences = list(described(comparison, some))
            file.write("".join(json.dumps(asdict(one)) + "\n" for one in differences).encode())
            tally.sample(differences)
    return tally


def _shortened(difference: Difference) -> Difference:
    def cut(values: dict[str, str | None]) -> dict[str, str | None]:
        return {name: text and shortened(text, _MAX_SAMPLE_CHARACTERS) for name, text in values.items()}

    sides = (side and cut(side) for side in (difference.warehouse, difference.cluster))
    return Difference(difference.kind, cut(difference.key), *sides)
