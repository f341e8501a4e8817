"""`cdc$ttl` describes live cells, and nothing else."""

from cdclog.cql.schema.model import MAX_TTL
from cdclog.quality.log_batch.format import WRITES
from cdclog.quality.log_batch.rows import LogRows
from cdclog.quality.violations import ViolationCollector


def check(rows: LogRows, violations: ViolationCollector) -> None:
    is_write, has_ttl = rows.is_op(*WRITES), rows.has_ttl
    is_outside = (rows.ttl < 1) | (rows.ttl > MAX_TTL)
    violations.mark("ttl_in_range", is_outside, f"A TTL must be 1 to {MAX_TTL:,} seconds.", among=has_ttl)
    violations.mark("ttl_only_on_writes", has_ttl, "Only an insert or update has a TTL.", among=~is_write)
    for column in rows.context.data_columns:
        _, deletes, removes = rows.cell_flags(column)
        note = f"The deletion in {column.name} needs a row of its own, without a TTL."
        violations.mark(
            "ttl_not_beside_dead_cell",
            deletes | removes,
            note,
            among=has_ttl & is_write,
            columns=[column.name],
        )
