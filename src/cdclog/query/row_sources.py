"""Adds to each log row the run and the input that first delivered its write.

The log's own run is the last that computed a row, so this is a sort-merge join with the stored mutations.
"""

import bisect
from collections.abc import Iterator
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdclog.cql import types
from cdclog.credentials import masked, secrets_inside
from cdclog.engine.columnar import arrays
from cdclog.engine.columnar.arrays import numbers
from cdclog.engine.columnar.uuids import ticks_and_tiebreaks, timeuuids
from cdclog.engine.deliveries import delivery_number, input_indexes
from cdclog.engine.log_schema import STREAM_ID, TIME
from cdclog.engine.mutation_schema import Op
from cdclog.execution.base import Batches
from cdclog.execution.external_sort import sorted_batches
from cdclog.iceberg.bloom import BloomFilter
from cdclog.iceberg.predicates import Predicate
from cdclog.paths import is_uri
from cdclog.query.time_travel import MutationScan
from cdclog.sources.registry import scheme_of
from cdclog.state_store.source_offsets import SourceOffsets

RUN, SOURCE = "cdc$run", "cdc$source"
SOURCE_COLUMNS: dict[str, types.CqlType] = {RUN: types.INT, SOURCE: types.TEXT}

_NUMBER, _STATEMENT, _LINE = "cdc$row_number", "cdc$statement", "cdc$line"
_DELIVERIES = pa.schema(
    {TIME: pa.string(), STREAM_ID: pa.binary(), RUN: pa.int32(), _STATEMENT: pa.int64(), _LINE: pa.int64()}
)
_PAGE_ROWS = 65_536


def with_sources(rows: Batches, history: MutationScan, *where: Predicate) -> Batches:
    """The rows need their stream and time, and keep their order. `where` holds for all their mutations."""
    wanted = BloomFilter(_PAGE_ROWS)
    by_time = _pages(sorted_batches(_numbered(rows, wanted), [TIME]))
    # A sort reads all its input first, so the filter is complete before the mutations are read.
    deliveries = sorted_batches(_deliveries(history, wanted, where), [TIME, RUN, _STATEMENT])
    for page in _pages(sorted_batches(_merged(by_time, deliveries), [_NUMBER])):
        sources = _sources(page, history.warehouse.state.offsets)
        yield page.drop_columns([_NUMBER, _STATEMENT, _LINE]).append_column(SOURCE, sources)


def _pages(batches: Batches) -> Iterator[pa.RecordBatch]:
    return (batch.slice(at, _PAGE_ROWS) for batch in batches for at in range(0, len(batch), _PAGE_ROWS))


def _numbered(rows: Batches, tiebreaks: BloomFilter) -> Iterator[pa.RecordBatch]:
    count = 0
    for batch in filter(len, rows):
        tiebreaks.add(ticks_and_tiebreaks(batch[TIME])[1])
        yield batch.append_column(_NUMBER, pa.array(np.arange(count, count := count + len(batch))))


def _deliveries(history: MutationScan, wanted: BloomFilter, where: tuple[Predicate, ...]) -> Batches:
    own = ["stream_id", "run", "statement", "line"]
    for batch in history.scan(["time", "tiebreak", *own], *where, ("op", "!=", Op.WATERMARK.value)):
        if len(batch := batch.filter(wanted.contains(numbers(batch["tiebreak"])))):
            time = timeuuids(numbers(batch["time"]), numbers(batch["tiebreak"]))
            yield pa.record_batch([time, *batch.select(own).columns], _DELIVERIES)


def _merged(pages: Batches, deliveries: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Both are sorted by `cdc$time`."""
    ahead = found = pa.RecordBatch.from_pylist([], _DELIVERIES)
    for page in pages:
        times = page[TIME]
        # The last page may have ended inside a CDC batch.
        parts = [found.filter(pc.equal(found[TIME], times[0]))]
        for batch in chain([ahead], deliveries):
            cut = bisect.bisect_right(batch[TIME], times[-1].as_py(), key=lambda time: time.as_py())
            reached, ahead = batch[:cut], batch[cut:]
            parts.append(reached.filter(pc.is_in(reached[TIME], times)))
            if len(ahead):
                break
        found = pa.concat_batches(parts)
        # A digest tells partitions apart. A real log's times may not, so its mutations have their streams.
        keys = _batch_keys(found)
        first = pc.coalesce(pc.index_in(_batch_keys(page), keys), pc.index_in(times.cast(pa.binary()), keys))
        for name in (RUN, _STATEMENT, _LINE):
            page = page.append_column(name, found[name].take(first))
        yield page


def _batch_keys(rows: pa.RecordBatch) -> pa.Array:
    return arrays.joined(rows[TIME].cast(pa.binary()), rows[STREAM_ID])


def _sources(page: pa.RecordBatch, recorded: SourceOffsets) -> pa.Array:
    if not (inputs := recorded.inputs_where("run", page[RUN].drop_null().unique().to_pylist())):
        return pa.nulls(len(page), pa.string())
    runs, firsts, locations = zip(
        *((own.run, own.first_statement, own.location) for own in inputs), strict=True
    )
    run, starts = numbers(page[RUN]), delivery_number(np.array(runs), np.array(firsts))
    index = input_indexes(starts, delivery_number(run, numbers(page[_STATEMENT])))
    index = np.where(np.array(runs)[index] == run, index, -1)
    names = [masked(name, secrets_inside(name)) if is_uri(name) else name for name in locations]
    name = arrays.take(pa.array(names), index)
    is_file = np.array([not scheme_of(location) for location in locations])[index]
    return pc.if_else(is_file, pc.binary_join_element_wise(name, page[_LINE].cast(pa.string()), ":"), name)
