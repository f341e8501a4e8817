"""What a run must log, worked out from its mutations and from those that were stored before."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from cdclog.cql.types import is_multi_cell
from cdclog.quality.context import ValidationContext
from cdclog.quality.log_batch.arrays import (
    Bools,
    Ints,
    Words,
    count,
    fixed_width,
    is_set,
    is_true,
    mask,
    numbered,
    ranks_of,
)
from cdclog.quality.log_batch.digests import key_digest, key_digests, stream_digests
from cdclog.quality.log_batch.format import WRITES, LogOperation
from cdclog.quality.log_batch.order import sides_of
from cdclog.quality.log_batch.summaries import (
    Section,
    Summaries,
    Sums,
    batch_digests,
    deleted_term,
    operation_term,
    removed_term,
    routes,
    short_key,
    value_term,
    with_ttl,
)
from cdclog.quality.reference.history import Chunk
from cdclog.quality.reference.images import Images
from cdclog.quality.reference.mutations import (
    CONDITION,
    DEFERRED_EDIT,
    EXPIRY,
    SNAPSHOT,
    Mutations,
    with_heirs,
)
from cdclog.quality.reference.ring import Ring
from cdclog.times import FOREVER


@dataclass(frozen=True)
class RunScope:
    """One table's part in one generation of a run."""

    context: ValidationContext
    run: int
    ring: Ring  # for the writes that bring no stream of their own
    restate_from: int = FOREVER  # the run computes every CDC batch from this time on

    def streams(self, mutations: Mutations) -> Words:
        """Digests of their ids."""
        digests = self.ring.stream_digests[self.ring.index_of(mutations["token"])]
        if len(own := mutations.rows["stream_id"]) == own.null_count:
            return digests
        return np.where(is_set(own), stream_digests(fixed_width(own, 16)[0].view("S16")[:, 0]), digests)

    def routes(self, rows: pa.RecordBatch) -> Words:
        context, key = self.context, [] if self.context.ring else self.context.partition_key
        mutations = Mutations(context.table, with_heirs(context.table, rows) if key else rows)
        partition = key_digest(key, key_digests(key, mutations.values), len(rows))
        return routes(context, self.ring.stream_digests[self.ring.index_of(mutations["token"])], partition)

    def within(self, times: Ints) -> Bools:
        return (times >= self.context.begin) & (times < self.context.end)

    def expected(self, chunks: Iterable[Chunk]) -> Iterator["ExpectedLog"]:
        changed = np.zeros(0, np.uint64)
        for chunk in chunks:
            yield (log := ExpectedLog(self, chunk, changed))
            changed = (
                np.union1d(changed, chunk.given.partition[log.is_cause]) if chunk.continues else changed[:0]
            )


class ExpectedLog:
    """Of one chunk. The public arrays have an entry for each of its given mutations."""

    def __init__(self, scope: RunScope, chunk: Chunk, changed: Words) -> None:
        """`changed` are the partitions with a new or reverted mutation in an earlier chunk."""
        self._scope, self._context, self._chunk, self.given = scope, scope.context, chunk, chunk.given
        given, is_state = chunk.given, is_true(chunk.given.rows["settled"])
        is_ingested = (given["run"] == scope.run) & ~is_state
        self.is_new: Bools = is_ingested
        if given.table.server_id:  # A further fragment of a write does not make it a new one.
            self.is_new = is_ingested & ~np.isin(given.request, given.request[given["run"] < scope.run])
        self._has_log = scope.context.is_logged[given["version"]] & (given["origin"] != SNAPSHOT)
        is_here = self._has_log & scope.within(given["time"]) & ~is_state
        self.is_restated: Bools = is_here & ~self.is_new
        self.is_cause: Bools = is_ingested | given.is_reverted  # of a restatement
        self.batch = batch_digests(scope.streams(given), given["time"] * 10, given["tiebreak"])
        if self.is_restated.any():
            is_forced = (given["time"] >= scope.restate_from) | np.isin(
                self.batch, self.batch[self.is_cause & ~self.is_new]
            )
            self.is_restated &= is_forced | self._follows_new(changed)

        self._timeline = timeline = chunk.history.timeline
        # From here on, arrays follow the timeline.
        self._given_row = chunk.source[timeline.source].clip(0)
        self._is_given = chunk.source[timeline.source] >= 0
        self._is_due = ((is_here & self.is_new) | self.is_restated)[self._given_row] & self._is_given
        self._cell_terms()

    def _follows_new(self, changed: Words) -> Bools:
        """Whether it comes after a new write to its partition, and its rows depend on what came before."""
        given, context = self.given, self._context
        partition = numbered(given.partition)[0]
        order, first_new = ranks_of(partition, given["time"], given["tiebreak"]), np.full(len(given), FOREVER)
        np.minimum.at(first_new, partition[self.is_cause], order[self.is_cause])
        follows = (order > first_new[partition]) | np.isin(given.partition, changed)
        reads = np.isin(given.request, given.request[given.is_op(CONDITION, DEFERRED_EDIT)])
        has_images = (context.has_pre_images | context.has_post_images)[given["version"]]
        return np.asarray(follows & (reads | has_images))

    def _cell_terms(self) -> None:
        context, history, timeline = self._context, self._chunk.history, self._timeline
        self._live, self._dead = np.zeros((2, len(timeline)), np.uint64)
        # A real log's update stays, even if nothing is left of it.
        is_verbatim = is_set(timeline.mutations.rows["stream_id"])[timeline.source]
        self._has_live = is_verbatim & np.isin(timeline.op, WRITES)
        self._has_dead = np.zeros(len(timeline), bool)
        self._has_live[markers := history.markers.mutation] = True
        is_insert = ~context.versions_where(lambda version: version.compact)[timeline.version[markers]]
        self._live[markers[is_insert]] = operation_term(np.array([LogOperation.INSERT.value]))
        shown = {column.id for column in context.data_columns}
        for column, cells in history.columns:
            dead = np.flatnonzero(cells.digest == 0)
            self._has_live[np.delete(cells.mutation, dead) if len(dead) else cells.mutation] = True
            self._has_dead[np.append(cells.mutation[dead], cells.clears)] = True
            if column.id not in shown:
                continue
            shows = (context.has_column(column) & context.has_full_deltas)[timeline.version]
            np.add.at(self._live, cells.mutation, value_term(column, cells.digest) * shows[cells.mutation])
            deleted = cells.mutation[dead]
            if is_multi_cell(column.type):
                np.add.at(self._dead, deleted, removed_term(column, cells.element[dead]) * shows[deleted])
                deleted = cells.clears
            self._dead[deleted] += shows[deleted] * deleted_term(column)

    @cached_property
    def images(self) -> Images:
        return Images(self._context, self._chunk.history, self._has_live | self._has_dead)

    @cached_property
    def _keys(self) -> Words:
        """As the log shows them: a renamed key column is null in the rows from before."""
        mutations, key = self._timeline.mutations, self._context.key
        shown = {c.id: mutations.key_digests[c.id] * (mutations["version"] >= c.named_since) for c in key}
        return short_key(key_digest(key, shown, len(mutations)), mutations["version"])[self._timeline.source]

    def summaries(self) -> Summaries:
        """Each one's `row` is one of its mutations, in the timeline."""
        timeline, context, size = self._timeline, self._context, len(self._timeline)
        # A range's bound may have its key from one mutation and its time from another, so it gets an entry.
        of_bound, bound_ops, bounds = self._bounds()
        entries = np.append(np.arange(size), of_bound)
        batch = (self.batch[self._given_row] * self._is_due)[entries]
        sums = Sums(batch, np.append(self._keys, self._keys[bounds]))
        sums.add(slice(size), Section.DELTAS, with_ttl(self._live, timeline.ttl) + self._dead)
        sums.add(slice(size, None), Section.DELTAS, operation_term(bound_ops))

        live, dead = np.flatnonzero(self._has_live), np.flatnonzero(self._has_dead)
        sums.add_ttls(np.append(live, dead), np.append(timeline.ttl[live], 0 * dead))
        deletes = np.append(timeline.row_deletes, timeline.partition_deletes)
        is_expiry = timeline.mutations["origin"][timeline.source[deletes]] == EXPIRY
        sums.add(deletes, Section.DELTAS, operation_term(np.where(is_expiry, -1, 1) * timeline.op[deletes]))
        if (context.has_pre_images | context.has_post_images).any():
            pre, post = self.images.terms()
            sums.add(self.images.mutation, Section.PRE_IMAGE, pre)
            sums.add(self.images.mutation, Section.POST_IMAGE, post)

        found, logged = sums.summaries(), np.concatenate((np.arange(size, len(entries)), deletes, live, dead))
        found["row"][sums.number[logged]] = entries[logged]
        is_logged = mask(len(found), sums.number[logged])
        return found.compress(is_logged & (found["batch"] != 0))

    def _bounds(self) -> Ints:
        """For each row of a range: a mutation of its CDC batch, its operation, and its bound's mutation."""
        timeline, ranges = self._timeline, self._timeline.ranges
        if not len(ranges.mutation):
            return np.zeros((3, 0), np.int64)
        first = self._context.table.current.clustering_key[0]
        is_open = ~is_set(timeline.mutations.values(first))[timeline.source]
        shows_open = (is_open[ranges.start] & is_open[ranges.end]) | bool(self._context.open_bounds)
        sides = []
        for bounds, before, after in (
            (ranges.start, LogOperation.START_INCLUSIVE, LogOperation.START_EXCLUSIVE),
            (ranges.end, LogOperation.END_EXCLUSIVE, LogOperation.END_INCLUSIVE),
        ):
            ops = np.where(sides_of(timeline.op[bounds]) < 0, before, after)
            sides.append(np.stack((ranges.mutation, ops, bounds))[:, shows_open | ~is_open[bounds]])
        return np.hstack(sides)

    def given_rows(self, summaries: Summaries) -> Ints:
        return np.asarray(self._given_row[summaries["row"]])

    def write_counts(self) -> tuple[int, int, int]:
        """The run's writes that start in the generation: all, those that are logged, and the duplicates."""
        given, repeats, timeline = self.given, self._chunk.repeats, self._timeline
        deletes = (timeline.row_deletes, timeline.partition_deletes, timeline.ranges.mutation)
        has_effect = self._has_live | self._has_dead | mask(len(timeline), np.concatenate(deletes))
        is_logged = mask(len(given), self._given_row[has_effect & self._is_given]) & self._has_log
        is_counted = self.is_new & self._scope.within(given["start"])
        request = numbered(given.request)[0]
        distinct, logged = (
            count(mask(len(given), request[own])) for own in (is_counted, is_counted & is_logged)
        )
        duplicates = count((repeats["run"] == self._scope.run) & self._scope.within(repeats["start"]))
        return distinct + duplicates, logged, duplicates
