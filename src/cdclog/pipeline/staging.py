"""The work of one ingest task: reads its splits, and stages their writes as Parquet."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.parquet as pq

from cdclog.cql.schema import Schema
from cdclog.errors import InputError
from cdclog.log.generations import Interval
from cdclog.options import RunOptions
from cdclog.pipeline.intake import TableIntake
from cdclog.sources.cluster.settings import ClusterSettings
from cdclog.sources.faults import Faults
from cdclog.sources.files import written_whole
from cdclog.sources.reader import Account, Piece, Reader
from cdclog.sources.rejects import reject_file
from cdclog.sources.splits import Split
from cdclog.store.data_files import writes_writer


@dataclass
class Outcome:
    tables: dict[int, TableIntake] = field(default_factory=dict)
    loose: Counter[int] = field(default_factory=Counter)  # rows, by table
    account: Account = field(default_factory=Account)
    faults: Faults = field(default_factory=Faults)
    error: str | None = None  # which not even quarantine can get past

    def __add__(self, other: Outcome) -> Outcome:
        tables = self.tables | {
            id_: self.tables[id_] + intake if id_ in self.tables else intake
            for id_, intake in other.tables.items()
        }
        sums = (self.loose + other.loose, self.account + other.account, self.faults + other.faults)
        return Outcome(tables, *sums, self.error or other.error)


@dataclass(frozen=True)
class Job:
    """What every task needs. A retried task writes the same rows under the same names."""

    run: int
    final: Schema
    schemas: list[Schema]
    options: RunOptions
    timelines: dict[int, list[Interval]]
    file_schemas: dict[int, pa.Schema]
    staging: str
    rejects: str
    cluster: ClusterSettings | None = None

    def read(self, pack: list[Split]) -> Outcome:
        name = str(pack[0].first_statement)
        with reject_file(self.rejects, name) as keep:
            faults = Faults(keep if self.options.quarantines else None)
            reader = Reader(self.final, self.schemas, self.run, self.options, faults, cluster=self.cluster)
            try:
                outcome = self.stage(reader.read(pack), name)
            except InputError as error:
                return Outcome(error=str(error))
        return outcome + Outcome(account=reader.account, faults=faults)

    def stage(self, pieces: Iterable[Piece], name: str, loose_folder: str = "loose") -> Outcome:
        outcome = Outcome()
        with ExitStack() as stack:
            files: dict[str, pq.ParquetWriter] = {}
            for table, rows, is_loose in pieces:
                if not len(rows):
                    continue
                location = (
                    f"{self.staging}/{loose_folder if is_loose else 'writes'}/{table.id}/{name}.parquet"
                )
                if location not in files:
                    schema = rows.schema if is_loose else self.file_schemas[table.id]
                    sink = stack.enter_context(written_whole(location))
                    files[location] = stack.enter_context(writes_writer(sink, schema))
                files[location].write_batch(rows, row_group_size=len(rows))
                if is_loose:
                    outcome.loose[table.id] += len(rows)
                else:
                    outcome += Outcome({table.id: TableIntake.of(table, rows, self.timelines[table.id])})
        return outcome
