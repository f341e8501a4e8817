"""The pass over a generation's staged log: one job, for any number of tables.

The rules test the order in which rows are stored, which a DataFrame scan does not keep. So the first half of
the job reads whole files with Arrow, and sends on a summary of each row change. The second half gets those
beside the mutations of the same partitions, and reconciles the two. Only counts and samples return.
"""

import itertools
import pickle
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from operator import itemgetter
from tempfile import SpooledTemporaryFile
from typing import IO

import numpy as np
import pyarrow as pa

from cdclog.execution.base import task_count
from cdclog.execution.external_sort import sorted_batches
from cdclog.execution.selection import Executors, into_tasks
from cdclog.execution.shuffle import deserialized
from cdclog.iceberg.manifests import around_row
from cdclog.pipeline.check_scan import Message, Sender, StagedTable
from cdclog.quality.context import ValidationContext
from cdclog.quality.evaluator import PartialMetrics
from cdclog.quality.log_batch.rows import LogRows
from cdclog.quality.log_batch.summaries import SUMMARY, Summaries
from cdclog.quality.metrics import RuleMetrics
from cdclog.quality.reference.expected_log import RunScope
from cdclog.quality.reference.history import Chunk, replay
from cdclog.quality.rules.materialized import ROW, RowKind, TableCheck, TableScope
from cdclog.quality.rules.reconciliation import Kind, Reconciler

_HELD_BYTES = 64 * 2**20  # of a table's mutations, while they wait to be sorted
_ROWS_AROUND_A_SAMPLE = 5000


def evaluate_rules(
    executors: Executors, tables: Sequence[StagedTable], source_of: Callable[[int], str]
) -> list[PartialMetrics]:
    """`source_of` names the file that a statement came from."""
    executor = executors.for_cost(sum(cost for table in tables for cost, *_ in Sender(table, 1).readings()))
    senders = [
        Sender(table, task_count(executor.cores, table.rows) if table.can_be_divided else 1)
        for table in tables
    ]
    first_buckets = [0, *itertools.accumulate(sender.buckets for sender in senders)]
    # The largest come first, so that the small ones fill the gaps at the end.
    files = [(number, *reading) for number, sender in enumerate(senders) for reading in sender.readings()]
    tasks = into_tasks(sorted(files, key=lambda file: -file[1]), itemgetter(1), executor.cores) or [[]]

    def send(task: int) -> Iterator[tuple[int, tuple[int, Message]]]:
        for number, _, read, file in tasks[task]:
            for bucket, message in read(senders[number], file):
                yield first_buckets[number] + bucket, (number, message)

    scopes = [(table.scope, [own.scope for own in table.materialized]) for table in tables]
    receive = partial(_receive, scopes, source_of)
    reducers = task_count(executor.cores, sum(table.rows for table in tables))
    totals = [sender.unread_deletes() for sender in senders]
    for sums in executor.map_reduce(send, range(len(tasks)), receive, reducers):
        for number, metrics in sums.items():
            totals[number] += metrics
    return totals


def _receive(
    scopes: Sequence[tuple[RunScope, list[TableScope]]],
    source_of: Callable[[int], str],
    messages: Iterable[tuple[int, Message]],
) -> dict[int, PartialMetrics]:
    totals = defaultdict[int, PartialMetrics](PartialMetrics)
    summaries = defaultdict[int, dict[Kind, list[tuple[str, Summaries]]]](lambda: defaultdict(list))
    rows = defaultdict[int, dict[tuple[str, RowKind], bytearray]](lambda: defaultdict(bytearray))
    with ExitStack() as files:
        mutations = defaultdict[int, IO[bytes]](
            lambda: files.enter_context(SpooledTemporaryFile(_HELD_BYTES))
        )
        for number, message in messages:
            if isinstance(message, PartialMetrics):
                totals[number] += message
            elif isinstance(message, bytes):
                pickle.dump(message, mutations[number])
            elif isinstance(message[0], RowKind):
                rows[number][message[1], message[0]] += message[2]
            else:
                summaries[number][message[0]].append((message[1], np.frombuffer(message[2], SUMMARY)))
        for number in {*summaries, *mutations, *rows}:
            (scope, tables), own = scopes[number], rows.pop(number, {})
            checks = {
                t.rule: t.check({k: np.frombuffer(own.get((t.rule, k), b""), ROW) for k in RowKind})
                for t in tables
            }
            rows_from = partial(_rows_around, scope.context)
            reconciler = Reconciler(summaries.pop(number, {}), rows_from, source_of)
            in_order = sorted_batches(_unspooled(mutations[number]), ["token", "start"])
            chunks = replay(scope.context.table, in_order, is_whole=bool(checks))
            reconciler.check(scope.expected(_passing(chunks, checks.values())))
            counts = reconciler.counts | {rule: check.result() for rule, check in checks.items()}
            totals[number] += PartialMetrics(RuleMetrics(counts), writes=reconciler.writes)
    return totals


def _passing(chunks: Iterable[Chunk], checks: Iterable[TableCheck]) -> Iterator[Chunk]:
    for chunk in chunks:
        for check in checks:
            check.add(chunk)
        yield chunk


def _rows_around(context: ValidationContext, file: str, row: int) -> LogRows:
    return LogRows(context, around_row(file, row, _ROWS_AROUND_A_SAMPLE))


def _unspooled(file: IO[bytes]) -> Iterator[pa.RecordBatch]:
    size = file.tell()
    file.seek(0)
    while file.tell() < size:
        yield deserialized(pickle.load(file))
    file.close()
