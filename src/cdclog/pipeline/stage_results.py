"""What the stages after ingest leave for later ones. It is stored as JSON."""

from dataclasses import dataclass, field
from typing import Annotated

from pydantic import Field

from cdclog.cql.schema.model import Table
from cdclog.engine.cdc_log.emitter import EmitMetrics
from cdclog.engine.ring.generations import Generation
from cdclog.iceberg.manifests import DataFile, DeleteFile
from cdclog.pipeline.ingest.result import IngestResult
from cdclog.pipeline.materialized.refresh import RowsManifest


@dataclass(frozen=True)
class LogManifest:
    """What a run has written for one table's log in one generation."""

    rows: list[DataFile]
    retractions: list[DataFile]  # never published: they name the published CDC batches that go
    deletes: list[DeleteFile]
    retracted: list[DataFile] = field(default_factory=list)  # the deleted rows, for the change feed

    @property
    def to_publish(self) -> list[DataFile]:
        return [*self.rows, *(entry.file for entry in self.deletes), *self.retracted]


@dataclass(frozen=True)
class EmitResult:
    metrics: Annotated[dict[int, EmitMetrics], Field(alias="tallies")]  # by table id
    rejects: list[str]  # the first few
    logs: dict[int, LogManifest] = field(default_factory=dict)
    materialized: dict[int, dict[str, RowsManifest]] = field(default_factory=dict)  # and by output

    @property
    def files(self) -> list[DataFile]:
        return [*self.to_publish, *(file for log in self.logs.values() for file in log.retractions)]

    @property
    def to_publish(self) -> list[DataFile]:
        rows = (file for own in self.materialized.values() for one in own.values() for file in one.files)
        return [*(file for log in self.logs.values() for file in log.to_publish), *rows]


@dataclass(frozen=True)
class Checked:
    """The results that a run's checks have passed."""

    ingested: IngestResult
    emitted: dict[Generation, EmitResult]

    @property
    def files(self) -> list[DataFile]:
        return [*self.ingested.files, *(file for one in self.emitted.values() for file in one.to_publish)]

    def logs(self, table: Table) -> list[LogManifest]:
        return [emitted.logs[table.id] for emitted in self.emitted.values() if table.id in emitted.logs]

    def materialized(self, table: Table, output: str) -> RowsManifest:
        found = (one.materialized.get(table.id, {}).get(output) for one in self.emitted.values())
        return sum(filter(None, found), RowsManifest())

    def metrics(self, table: Table) -> EmitMetrics:
        return sum((one.metrics.get(table.id, EmitMetrics()) for one in self.emitted.values()), EmitMetrics())


@dataclass(frozen=True)
class Timing:
    stage: str
    started: float
    seconds: float
    failed: bool = False
