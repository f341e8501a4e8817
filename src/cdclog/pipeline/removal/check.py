"""Reads a revert's or an erasure's deletes back, as the rules judge the outputs by what those leave."""

from dataclasses import replace

from cdclog.cql.schema.model import Table
from cdclog.iceberg.data_files import mutation_fields
from cdclog.pipeline.context import RunContext
from cdclog.pipeline.ingest.result import TableIngest
from cdclog.pipeline.removal.counting import count
from cdclog.pipeline.removal.request import Removal
from cdclog.quality.metrics import RuleMetrics
from cdclog.quality.rules.completeness import check_removed_writes


def removal_metrics(run: RunContext, removal: Removal, table: Table, ingested: TableIngest) -> RuleMetrics:
    warehouse, ref = run.warehouse, run.base.stored(table).writes
    schema, own = mutation_fields(table, ref).arrow, {e.data_file: e.file.location for e in ingested.deleted}
    files = warehouse.files_of(ref, schema, less=ingested.deleted)
    deleted = [replace(f, deletes=[own[f.location]], is_inverted=True) for f in files if f.location in own]
    gone, left = count(warehouse, deleted), count(warehouse, removal.request.select(files))
    return RuleMetrics(check_removed_writes(removal.writes[table.full_name], gone.total, left.total))
