"""A run's new mutations and the stored ones, for the joins by which ingest rejects some."""

from dataclasses import dataclass

from cdclog.cql.schema.model import Table
from cdclog.engine.mutation_schema import Op, mutation_schema
from cdclog.execution.base import Dataset, Executor
from cdclog.iceberg.predicates import Predicate
from cdclog.pipeline.ingest.result import TableIngest
from cdclog.state_store.published import TableState

PARTITION = ["token", "partition", "epoch"]
CDC_BATCH = ["token", "time", "tiebreak"]
IS_WATERMARK: Predicate = ("op", "=", Op.WATERMARK.value)


@dataclass(frozen=True)
class MutationInputs:
    executor: Executor[Dataset]
    table: Table
    stored: TableState  # as it was when the run was planned
    ingested: TableIngest

    def new(self, with_task: bool = False) -> Dataset:
        files = (file.location for file in self.ingested.files)
        return self.executor.read_files(mutation_schema(self.table), files, with_task)

    def published(self, *where: Predicate) -> Dataset:
        return self.executor.read_table(self.stored.writes, mutation_schema(self.table), *where)

    def touched(self, *where: Predicate) -> Dataset:
        """The published mutations of the partitions that the run changes."""
        rows = self.published(("epoch", ">=", self.ingested.first_epoch), *where)
        return rows.join(self.new().select("token").distinct(), ["token"], "left_semi")

    def compacted(self, rows: Dataset, *columns: str) -> Dataset:
        """Those of a real log's rows that lie in compacted history, of any epoch. A row may come twice."""
        marks = self.published(IS_WATERMARK).alias("time", "mark").select("token", "partition", "mark")
        covered = rows.join(marks, ["token", "partition"], "inner").compare("mark", ">=", "time")
        truncated = rows.where(("time", "<", self.stored.truncated_until + 1))
        return covered.select(*columns).union(truncated.select(*columns))
