"""Takes statements out of a run's staged mutations again, for reasons that no single task can see."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from cdclog.cql.schema.model import Table
from cdclog.execution.base import Batches, Dataset
from cdclog.filesystem import remove_file
from cdclog.iceberg.data_files import mutations_writer
from cdclog.iceberg.manifests import DataFile, NewFile, row_groups, task_of
from cdclog.pipeline.context import RunContext
from cdclog.pipeline.ingest.result import TableIngest
from cdclog.pipeline.mutation_inputs import MutationInputs
from cdclog.sources.bad_records import BadRecords
from cdclog.sources.record_lookup import RecordLookup

REJECTED = pa.schema({"task": pa.string(), "statement": pa.int64(), "line": pa.int64(), "cause": pa.string()})

_Rewritten = dict[DataFile, DataFile | None]  # None if nothing is left of the file


@dataclass
class StagedMutations:
    """A statement or batch is removed whole. One task has staged its mutations, of every table."""

    run: RunContext
    tables: dict[int, TableIngest]  # those that still have mutations

    def inputs(self, table: Table) -> MutationInputs:
        return self.run.inputs(table, self.tables.get(table.id, TableIngest()))

    def reject(self, rejected: Dataset, label: str) -> BadRecords:
        """Takes `REJECTED` rows. Without quarantine, they are only reported."""
        quarantine = self.run.quarantine
        lookup, files = RecordLookup(self.run.plan.splits), self._files if quarantine.folder else []

        def take_out(_: int, batches: Batches) -> Iterator[tuple[BadRecords, _Rewritten]]:
            for task, rows in _by_task(batches):
                with quarantine.collecting(f"{label}-{task}") as bad:
                    for statement, row in rows.items():
                        bad.add(*lookup.bad_record(statement, row["line"], row["cause"]))
                yield bad, _rewrite(files, task, list(rows))

        results = rejected.sort("task", ["task", "statement"]).collect(take_out)
        self._swap([rewritten for _, rewritten in results])
        return sum((bad for bad, _ in results), BadRecords())

    def remove(self, statements: Dataset) -> int:
        """Takes rows with `task` and `statement`, and returns how many statements those are."""
        files = self._files

        def rewrite(_: int, batches: Batches) -> Iterator[tuple[int, _Rewritten]]:
            return ((len(rows), _rewrite(files, task, list(rows))) for task, rows in _by_task(batches))

        results = statements.select("task", "statement").sort("task", ["task"]).collect(rewrite)
        self._swap([rewritten for _, rewritten in results])
        return sum(count for count, _ in results)

    @property
    def _files(self) -> list[DataFile]:
        return [file for ingested in self.tables.values() for file in ingested.files]

    def _swap(self, results: list[_Rewritten]) -> None:
        rewritten = {old: new for result in results for old, new in result.items()}
        self.tables = {
            id_: replace(ingested, files=left)
            for id_, ingested in self.tables.items()
            if (left := [new for file in ingested.files if (new := rewritten.get(file, file))])
        }
        for file in rewritten:
            remove_file(file.location)


def _by_task(batches: Batches) -> Iterator[tuple[str, dict[int, Any]]]:
    """Each task's rows, one for each statement."""
    for task, rows in itertools.groupby((row for b in batches for row in b.to_pylist()), itemgetter("task")):
        yield task, {row["statement"]: row for row in rows}


def _rewrite(files: list[DataFile], task: str, statements: list[int]) -> _Rewritten:
    return {file: _without(file, pa.array(statements)) for file in files if task_of(file.location) == task}


def _without(file: DataFile, statements: pa.Array) -> DataFile | None:
    groups = (pa.Table.from_batches(group) for group in row_groups(file.location))
    kept = filter(len, (rows.filter(pc.invert(pc.is_in(rows["statement"], statements))) for rows in groups))
    if (first := next(kept, None)) is None:
        return None
    folder = file.location.rpartition("/")[0]
    with NewFile(folder, task_of(file.location)) as sink, mutations_writer(sink, first.schema) as writer:
        for rows in itertools.chain([first], kept):
            writer.write_table(rows, row_group_size=len(rows))
    return sink.written
