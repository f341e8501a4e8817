"""Replays a scenario, one partition at a time, into the expected log and the expected table."""

from collections import defaultdict
from dataclasses import dataclass

from tests.support.model.changes import STATIC, Snapshot, rows_of
from tests.support.model.groups import entries, is_simple
from tests.support.model.schema import token
from tests.support.model.values import boolean, integer, json_of, parse_json, timeuuid_at
from tests.support.model.writes import IndexOutOfRange, partition_writes


@dataclass(frozen=True)
class _Group:
    time: object  # cdc$time
    timestamp: int
    changes: list
    simple: bool


class Partition:
    def __init__(self, table, key, writes, suffixes):
        self.table, self.key, self.token = table, key, token(key)
        self._groups = []

        # A write's suffix and start give its place in the log. Copies of a write share a place.
        by_place = defaultdict(list)
        for write in writes:
            suffix = suffixes[table.name, write.line, self.token]
            by_place[timeuuid_at(write.start, suffix)].append(write)
        for place, copies in sorted(by_place.items()):
            self._add(place, copies)

    def _add(self, place, copies):
        suffix = place.raw[8:]
        before = self._snapshot(lambda group: group.time < place, now=copies[0].start)
        changes, *repeats = (write.changes(before, suffix) for write in copies)
        assert all(set(repeat) == set(changes) for repeat in repeats), (
            f"lines {[write.line for write in copies]} differ in effect but share a cdc$time"
        )
        for timestamp in {change.logged_at for change in changes}:
            time = timeuuid_at(timestamp, suffix)
            assert all(group.time != time for group in self._groups), f"two writes share the cdc$time {time}"
            own = [change for change in changes if change.logged_at == timestamp]
            self._groups.append(_Group(time, timestamp, own, is_simple(self.table, changes)))

    def _snapshot(self, includes, now):
        changes = [change for group in self._groups if includes(group) for change in group.changes]
        return Snapshot(self.table, changes, now)

    def log(self, open_bounds="omitted"):
        """The log rows in order, with every column but cdc$stream_id."""
        groups = sorted(self._groups, key=lambda group: group.time)
        return [row for group in groups for row in self._group_rows(group, open_bounds)]

    def _group_rows(self, group, open_bounds):
        before = self._snapshot(lambda other: other.time < group.time, group.timestamp)
        after = self._snapshot(lambda other: other.time <= group.time, group.timestamp)
        found = entries(self.table, group.changes, group.simple, before, after, open_bounds)
        for number, entry in enumerate(found):
            metadata = {
                "cdc$time": group.time,
                "cdc$batch_seq_no": integer(number),
                "cdc$end_of_batch": boolean(True) if number == len(found) - 1 else None,
                "cdc$operation": integer(entry.operation),
                "cdc$ttl": integer(entry.ttl) if entry.ttl else None,
            }
            yield _as_json(metadata | self._blank_log_row() | self._key_cells(entry.row) | entry.cells)

    def _blank_log_row(self):
        names = [column.name for column in self.table.all_columns]
        names += [f"cdc$deleted_{column.name}" for column in self.table.columns]
        names += [f"cdc$deleted_elements_{column.name}" for column in self.table.columns if column.multicell]
        return dict.fromkeys(names)

    def _key_cells(self, row):
        names = [column.name for column in self.table.partition_key + self.table.clustering_key]
        values = self.key if row == STATIC else self.key + row
        return dict.fromkeys(names) | dict(zip(names, values, strict=False))

    def rows(self, now, as_of=None):
        """The partition's rows in SELECT *, after every write or after those up to a timestamp."""
        final = self._snapshot(lambda group: as_of is None or group.timestamp <= as_of, now)
        rows = rows_of(self.table, final.live)
        # The static row shows on its own only when there is no other row to carry it.
        shown = [row for row in rows if row != STATIC] or rows
        return [
            _as_json(
                self._key_cells(row)
                | {c.name: final.value(STATIC if c.static else row, c) for c in self.table.columns}
            )
            for row in shown
        ]


def _as_json(cells):
    return {name: parse_json(json_of(value)) for name, value in cells.items()}


def replay(scenario, suffixes):
    """Each table's partitions in token order, by table name.

    `suffixes` maps (table name, line, token) to the last 8 bytes of that partition write's cdc$time. Any
    bytes are as good as any others, so the model takes them as given.
    """
    writes = defaultdict(list)
    for line, request in scenario.lines.items():
        for write in partition_writes(request, line):
            writes[write.table, write.key].append(write)
    partitions = [Partition(table, key, own, suffixes) for (table, key), own in writes.items()]
    partitions.sort(key=lambda partition: partition.token)
    return {table.name: [p for p in partitions if p.table is table] for table in scenario.tables}


def runnable(scenario, time_suffixes):
    """The scenario without its out-of-range list edits, which only a replay can find."""
    while True:
        try:
            replay(scenario, time_suffixes(scenario.cql))
        except IndexOutOfRange as error:
            scenario = scenario.without(error.line)
        else:
            return scenario
