"""What `cdclog.simulate` returns: the logs, and whatever else a warehouse would give for the same runs.

Each method imports its reader, as that loads PyIceberg, which takes far longer than computing a log.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from cdclog import times
from cdclog.cql.schema.model import Table
from cdclog.errors import InputError
from cdclog.execution.local import LocalDataset
from cdclog.pipeline.simulate import Script, logged_rows, logs

if TYPE_CHECKING:
    from cdclog.sinks.plan import ExportPass


class Simulation(dict[str, pa.Table]):
    """The log of each CDC table, by `keyspace.table`. Deliveries are numbered from 1, as runs are."""

    def __init__(self, script: Script, open_bounds: bool) -> None:
        super().__init__(logs(script, open_bounds))
        self._script, self._open_bounds, self._published_at = script, open_bounds, times.now()

    def state(
        self, table: str, *, as_of: times.Moment | None = None, writetime: bool = False, ttl: bool = False
    ) -> pa.Table:
        """As `cdclog.state`."""
        from cdclog.query.arrow import as_arrow, state_in_memory, state_query

        found = self._script.schema.find(table)
        return as_arrow(state_in_memory(found, self._mutations(found), state_query(as_of, writetime, ttl)))

    def changes(self, table: str, *, after: int | None = None) -> pa.Table:
        """As `cdclog.changes`."""
        from cdclog.query.arrow import as_arrow
        from cdclog.query.change_feed import in_order, position_metadata

        found, last = self._logged(table, after or 0), len(self._script.runs)
        rows = logged_rows(self._script, found, self._open_bounds)
        changes = in_order(found, rows, after, last, lambda runs: dict.fromkeys(runs, self._published_at))
        return as_arrow(changes).replace_schema_metadata(position_metadata(found, last))

    def events(
        self,
        table: str,
        *,
        after: int = 0,
        prefix: str = "cdclog",
        schemas: bool = False,
        operations: str = "scylla",
        ttl_events: bool = False,
    ) -> list[dict[str, Any]]:
        """What a topic gets from an export after each delivery: a `topic`, `key` and `value` for each.

        The options from `prefix` on are the keys of `[kafka]`.
        """
        from cdclog.sinks.formats.debezium import Envelope

        if operations not in ("scylla", "debezium"):
            raise InputError(f"operations must be 'scylla' or 'debezium', not {operations!r}")
        found, lines = self._logged(table, after), list[str]()
        envelope = Envelope(prefix, found.keyspace, found.name, schemas)
        now = self._published_at if ttl_events or operations == "debezium" else None
        for attempt, (run, export_pass) in enumerate(self._export_passes(found, operations, now), 1):
            mutations = self._mutations(found).where(*export_pass.predicates).sort_by_token(0)
            for page in export_pass.events(mutations) if run > after else ():
                lines += envelope.lines(page, attempt).split("\n")[:-1]
        return [json.loads(line) for line in lines]

    def _export_passes(
        self, table: Table, operations: str, expired_until: int | None
    ) -> Iterator[tuple[int, ExportPass]]:
        """Each with its delivery. An export skips a pass with nothing to read, and gives it no number."""
        from cdclog.sinks.offsets import SinkOffset
        from cdclog.sinks.plan import export_passes

        reached = None
        for run, version in self._script.versions_of(table).items():
            if version.log_version:
                goal = SinkOffset(run, 0, version.current, expired_until)
                reached = reached or SinkOffset(0, 0, replace(goal.view, epoch=0), ttls=None)
                stored = self._mutations(table).where(("run", "<", run + 1))
                for own in export_passes(table, reached, goal, operations):
                    if any(stored if own.reads_everything else stored.where(own.is_new, *own.predicates)):
                        yield run, own
                reached = goal

    def _logged(self, name: str, after: int) -> Table:
        from cdclog.query.arrow import no_log
        from cdclog.query.change_feed import require_reached

        if not (table := self._script.schema.find(name)).log_version:
            raise no_log(table)
        require_reached(after, len(self._script.runs))
        return table

    def _mutations(self, table: Table) -> LocalDataset:
        return LocalDataset(lambda: self._script.mutations(table, len(self._script.runs)))
