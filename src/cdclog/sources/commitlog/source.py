"""The commit log source: plans splits for what Cassandra has made durable in each segment, and reads them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from cdclog import times
from cdclog.cql.schema import server_ids
from cdclog.cql.schema.model import Schema
from cdclog.errors import InputError
from cdclog.filesystem import absolute, exists
from cdclog.sources.bad_records import BadRecord
from cdclog.sources.base import Found, PlanningContext, ReadContext, Source, TableBatch
from cdclog.sources.commitlog import backlog
from cdclog.sources.commitlog.names import INDEX_SUFFIX, SEGMENT_SUFFIX, folder_of, index_of, is_commit_log
from cdclog.sources.commitlog.offsets import SegmentOffset, SegmentOffsets, stored_offsets
from cdclog.sources.commitlog.planning import SegmentPlan
from cdclog.sources.commitlog.reader import SegmentReader, torn_warning
from cdclog.sources.commitlog.segment import CutShortError, Index, read_index
from cdclog.sources.commitlog.tables import Tables
from cdclog.sources.files import schema_files
from cdclog.sources.files.listing import InputFile
from cdclog.sources.files.source import UNFINISHED_GRACE
from cdclog.sources.registry import COMMIT_LOG
from cdclog.sources.splits import Split
from cdclog.warehouse import Warehouse

# A split's writes are not counted, only bounded. This many statement numbers serve 32 GiB of segments.
_NUMBERS_PER_RUN = 2**34
_REWRITE_GRACE = 10 * times.SECOND  # for which an index may be empty without a warning


class CommitLogSource(Source):
    offsets_type = SegmentOffsets

    def __init__(self, context: PlanningContext, inputs: Sequence[str]) -> None:
        super().__init__(context, inputs)
        is_named = context.planner.options.format == COMMIT_LOG
        files = [f for f in context.files(inputs) if is_named or is_commit_log(f.location)]
        self._listed = {file.location: file for file in files if file not in context.schema_files}
        self._segments = [f for f in self._listed.values() if f.location.endswith(SEGMENT_SUFFIX)]
        self._store = context.warehouse.state.offsets
        self._stored = stored_offsets(self._store) if inputs else {}
        # The indexes come first, so that a schema that is read from the cluster covers all that they do.
        self._indexes = {f.location: read_index(f.location) for f in self._segments if not self._is_done(f)}
        self._pending: list[SegmentOffset] = []
        self._idle: list[SegmentOffset] = []  # which hold whatever becomes of the run
        self._gone: list[str] = []
        self._splits: list[Split] = []
        self._numbers = 0

    def plan_schema(self) -> None:
        """A schema file is consumed once. An earlier release did not keep its ids."""
        context, planner = self.context, self.context.planner
        if self._segments and not all(table.server_id for table in planner.schema.tables.values()):
            declared = schema_files.described(planner.options, [f.location for f in context.schema_files])
            before, planner.schema = planner.schema, server_ids.with_described(planner.schema, declared)
            context.has_new_schema |= planner.schema != before

    def plan_splits(self) -> None:
        planner = self.context.planner
        if planner.errors:
            return
        self._find_gone()
        if not self._listed:
            return
        self._check_inputs()
        planner.apply_options()
        self._check_schema(planner.schema)
        for file in self._segments:
            self.context.found[file.location] = self._visit(file)
        self._add_splits()

    def pending_offsets(self) -> SegmentOffsets:
        return SegmentOffsets(self._pending)

    def end_planning(self, starts_run: bool) -> None:
        if self._idle or self._gone:
            self.context.warehouse.state.require_unchanged()
            self._store.record_segments({own.location: own for own in self._idle})
            self._store.forget_segments(self._gone)

    @staticmethod
    def read(split: Split, context: ReadContext) -> Iterator[TableBatch]:
        return SegmentReader(context).read(split)

    @staticmethod
    def release(warehouse: Warehouse) -> None:
        if warehouse.settings.commitlog_delete:
            backlog.delete_published(warehouse)

    @cached_property
    def _tables(self) -> Tables:
        return Tables(self.context.planner.schema)

    def _is_done(self, file: InputFile) -> bool:
        return bool((done := self._stored.get(file.location)) and done.is_complete and done.is_of(file))

    def _find_gone(self) -> None:
        """An emptied folder keeps its completed segments' offsets, by which `status` knows it."""
        folders, inputs = (
            set(map(folder_of, self._listed)),
            tuple(f"{absolute(given).rstrip('/')}/" for given in self.inputs),
        )
        for name, done in self._stored.items():
            is_watched = folder_of(name) in folders or (not done.is_complete and name.startswith(inputs))
            if is_watched and self._listed.keys().isdisjoint((name, index_of(name))) and not exists(name):
                self._gone.append(name)
                if not done.is_complete:
                    lost = "had not been read to its end: `cdclog verify` finds lost writes"
                    self.context.warn(f"{name} is gone, and {lost}")

    def _check_inputs(self) -> None:
        if self.context.planner.options.snapshot:
            raise InputError("--snapshot is for a table's contents: give the segments to a run of their own")
        for name in (name for name in self._listed if not name.endswith((SEGMENT_SUFFIX, INDEX_SUFFIX))):
            if is_commit_log(name):
                raise InputError(f"{name}: unpack it, as a segment is read by offset")
            self.context.warn(
                f"{name} is no segment ({SEGMENT_SUFFIX}) or index ({INDEX_SUFFIX}), so it is not read"
            )
        indexed = (*self._stored, *(name for name, index in self._indexes.items() if index))
        for folder in sorted(set(map(folder_of, self._listed)).difference(map(folder_of, indexed))):
            self.context.warn(
                f"{folder} has no segment with an index ({INDEX_SUFFIX}), so nothing is read from it. "
                "Cassandra writes one at its first sync after a write to a table with cdc = true"
            )

    def _check_schema(self, schema: Schema) -> None:
        if any(self._indexes.values()) and not self._tables.with_cdc:
            lack = "no table with cdc = true" if schema.server_tables else "no table ids"
            raise InputError(
                f"segments name their tables by id, and the schema has {lack}: give --schema the output of "
                "DESCRIBE SCHEMA WITH INTERNALS, or the cluster as cassandra://host"
            )
        latest = self._tables.latest_ids
        for name, table in schema.tables.items():
            if table.server_id and table.current.cdc.enabled and latest[name] != table.server_id:
                raise InputError(
                    f"{name} had the id {table.server_id}, and now has {latest[name]}: it was dropped and "
                    "made again, or this is another cluster. To start it over, run a file that says "
                    f"DROP TABLE {name}; and then has its CREATE TABLE, with the new id"
                )

    def _visit(self, file: InputFile) -> Found:
        idle, stored = Found(False, file.modified // 1000), self._stored.get(file.location)
        done = (
            stored
            if stored and not stored.may_give_more(file, self._tables)
            else SegmentOffset(file.location)
        )
        if done.is_complete and done.is_of(file):
            self.context.counts["files_already_consumed"] += 1
            return idle
        # Without an index it has no write with CDC yet, and Cassandra removes it unless one comes.
        if not (index := self._indexes.get(file.location) or (stored and read_index(file.location))):
            return idle
        self._idle += [] if stored else [done]  # So that `status` knows its folder, even if the run fails.
        if not index.offset and self._age(file) > _REWRITE_GRACE:
            self.context.warn(
                held_back := f"{file.location}: its index is empty, so the segment is left for later"
            )
            return idle._replace(held_back=held_back)
        is_stuck = done.damaged_under == index.offset and done.is_of(file)
        if is_stuck or (not index.is_complete and index.offset <= done.position.plain):
            return idle
        if self._numbers > _NUMBERS_PER_RUN:
            return idle._replace(
                held_back=f"{file.location}: it is left for the next run, as this one is full"
            )
        return self._plan(file, replace(done, size=file.size, modified=file.modified), index)

    def _plan(self, file: InputFile, done: SegmentOffset, index: Index) -> Found:
        context, held_back, plan = self.context, None, SegmentPlan(done, index)
        plan.walk()
        error = plan.error
        if error and plan.is_torn:
            context.warn(torn_warning(file.location, error))
            error = None
        elif isinstance(error, CutShortError) and self._may_be_on_its_way(file, index):
            held_back, error = f"{file.location}: offset {error.offset}: {error}", None
            context.warn(f"{held_back}; it is left for a later run, in case the file is still being copied")
        if error:
            self._refuse(BadRecord(context.planner.numbered, file.location, error.offset, 0, str(error)))

        is_complete = index.is_complete and not (error or held_back)
        offset = replace(
            plan.offset,
            is_complete=is_complete,
            damaged_under=index.offset if error else None,
            schema=self._tables.digest,
        )
        if is_new := bool(plan.splits or error):
            self._pending.append(offset)
            self._splits += plan.splits
            self._numbers += sum(split.writes for split in plan.splits)
            context.counts.update(files=1, segments=1)
        elif offset != self._stored.get(file.location):
            self._idle.append(offset)
        return Found(is_new, file.modified // 1000, held_back)

    def _may_be_on_its_way(self, file: InputFile, index: Index) -> bool:
        """A copy's index may be newer than its segment. A completed one is waited for only by polls."""
        return self._age(file) < UNFINISHED_GRACE and (self.context.is_polling or not index.is_complete)

    def _age(self, file: InputFile) -> int:
        """Since it or its index changed."""
        index = self._listed.get(index_of(file.location), file)
        return times.now() - max(file.modified, index.modified) // 1000

    def _refuse(self, bad: BadRecord) -> None:
        if self.context.planner.options.quarantines:
            self.context.rejected.append(bad)
        else:
            self.context.planner.fail(str(bad))

    def _add_splits(self) -> None:
        """Each node's backlog spans about the same time, so a write's copies lie about as far into each."""
        totals, passed = Counter[str](), Counter[str]()
        for split in self._splits:
            totals[folder_of(split.source.name)] += split.cost
        for split in self._splits:
            passed[folder := folder_of(split.source.name)] += split.cost
            self.context.planner.add(
                replace(split, progress=(passed[folder] - split.cost / 2) / totals[folder])
            )
