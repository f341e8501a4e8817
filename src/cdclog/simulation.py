"""What `cdclog.simulate` returns: the logs, and whatever else a warehouse would give for the same runs.

Each method imports its reader, as that loads PyIceberg, which takes far longer than computing a log.
"""

import json
from dataclasses import replace
from typing import Any

import pyarrow as pa

from cdclog import times
from cdclog.cql.schema.model import Table
from cdclog.execution.local import LocalDataset
from cdclog.pipeline.simulate import Script, logged_rows, logs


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
        from cdclog.query.change_feed import in_order

        found, last = self._logged(table, after or 0), len(self._script.runs)
        rows = logged_rows(self._script, found, self._open_bounds)
        return as_arrow(
            in_order(found, rows, after, last, lambda runs: dict.fromkeys(runs, self._published_at))
        )

    def events(self, table: str, *, after: int = 0, prefix: str = "cdclog") -> list[dict[str, Any]]:
        """What a topic gets from an export after each delivery: a `topic`, `key` and `value` for each."""
        from cdclog.sinks.formats.debezium import Envelope
        from cdclog.sinks.offsets import SinkOffset
        from cdclog.sinks.plan import export_passes

        found, lines = self._logged(table, after), list[str]()
        envelope, reached = Envelope(prefix, found.keyspace, found.name), None
        for run, version in self._script.versions_of(found).items():
            if not version.log_version:
                continue
            goal = SinkOffset(run, 0, version.current)
            reached = reached or SinkOffset(0, 0, replace(goal.view, epoch=0))
            for own in export_passes(found, reached, goal) if run > after else ():
                for page in own.events(self._mutations(found).where(*own.predicates).sort_by_token(0)):
                    lines += envelope.lines(page).split("\n")[:-1]
            reached = goal
        return [json.loads(line) for line in lines]

    def _logged(self, name: str, after: int) -> Table:
        from cdclog.query.arrow import no_log
        from cdclog.query.change_feed import require_reached

        if not (table := self._script.schema.find(name)).log_version:
            raise no_log(table)
        require_reached(after, len(self._script.runs))
        return table

    def _mutations(self, table: Table) -> LocalDataset:
        return LocalDataset(lambda: self._script.mutations(table, len(self._script.runs)))
