"""The current table and the history table: the model is asked for each partition whenever it can change.

A scenario's requests may here be mixed with the schema statements below.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, replace

from tests.support.model.changes import STATIC, rows_of
from tests.support.model.partitions import Partition, _as_json
from tests.support.model.random_scenarios import SECOND
from tests.support.model.statements import Request
from tests.support.model.values import blob
from tests.support.model.writes import PartitionWrite, partition_writes


@dataclass(frozen=True)
class Truncate:
    table: object

    @property
    def cql(self):
        return f"TRUNCATE {self.table.name};"


@dataclass(frozen=True)
class Drop:
    table: object
    column: object

    @property
    def cql(self):
        return f"ALTER TABLE {self.table.name} DROP {self.column.name};"


class AddAgain(Drop):
    @property
    def cql(self):
        return f"{super().cql} ALTER TABLE {self.table.name} ADD {self.column.ddl};"


@dataclass(frozen=True)
class Rename:
    table: object
    column: object

    @property
    def cql(self):
        return f"ALTER TABLE {self.table.name} RENAME {self.column.name} TO renamed;"


@dataclass(frozen=True)
class ToBlob:
    table: object
    column: object

    @property
    def cql(self):
        return f"ALTER TABLE {self.table.name} ALTER {self.column.name} TYPE blob;"


@dataclass
class _Write(PartitionWrite):
    dropped: frozenset = frozenset()  # the columns that were dropped after it

    def changes(self, before, suffix):
        return [change for change in super().changes(before, suffix) if change.column not in self.dropped]

    @property
    def end(self):
        edits = [replace(self, row_changes=[], row_edits=[edit]).start for edit in self.row_edits]
        return max(self.condition_times + edits + [change.logged_at for change in self.row_changes])


class _Partition(Partition):
    def selected(self, now, as_of=math.inf):
        """As `rows`, but by clustering key and not in JSON, which spells some different values alike."""
        found = self._snapshot(lambda group: group.timestamp <= as_of, now)
        rows = rows_of(self.table, found.live)
        return {
            row: self._key_cells(row)
            | {c.name: found.value(STATIC if c.static else row, c) for c in self.table.columns}
            for row in [row for row in rows if row != STATIC] or rows
        }

    @property
    def times(self):
        """Of every write and every expiry."""
        changes = [change for group in self._groups for change in group.changes]
        return sorted(
            {c.logged_at for c in changes} | {c.timestamp + c.ttl * SECOND for c in changes if c.ttl}
        )

    def current(self, now):
        later = {time: self.selected(time) for time in self.times if time > now}
        for row, cells in self.selected(now).items():
            changes = (time for time, rows in later.items() if rows.get(row) != cells)
            yield cells, {"_expires_at": next(changes, None)}

    def versions(self, truncated_at):
        standing = {}
        for time in [*(time for time in self.times if time < truncated_at), truncated_at]:
            rows = self.selected(time, as_of=time) if time < truncated_at else {}
            for row, (cells, since) in list(standing.items()):
                if rows.get(row) != cells:
                    del standing[row]
                    yield cells, {"_valid_from": since, "_valid_to": None if time == math.inf else time}
            standing = {row: (cells, time) for row, cells in rows.items()} | standing


class Expected:
    """What one table of a scenario holds. `suffixes` are those of `replay`."""

    def __init__(self, scenario, table, suffixes):
        self.table, self.suffixes, self.epochs, self.alterations = table, suffixes, [[]], []
        for line, step in scenario.lines.items():
            if isinstance(step, Request):
                self.epochs[-1] += [
                    _Write(**vars(w)) for w in partition_writes(step, line) if w.table is table
                ]
            elif step.table is table:
                self._alter(step)

    def _alter(self, step):
        self.alterations.append(step)
        if isinstance(step, Truncate):
            self.epochs.append([])
        elif isinstance(step, Drop):
            for write in (write for epoch in self.epochs for write in epoch):
                write.dropped |= {step.column}

    def _partitions(self, writes):
        by_key = defaultdict(list)
        for write in writes:
            by_key[write.key].append(write)
        return [_Partition(self.table, key, own, self.suffixes) for key, own in by_key.items()]

    def _row(self, partition, cells, own):
        cells = dict(cells)
        for step in self.alterations:
            match step:
                case AddAgain():
                    pass
                case Drop(column=column):
                    del cells[column.name]
                case Rename(column=column):
                    cells["renamed"] = cells.pop(column.name)
                case ToBlob(column=column) if cells[column.name] is not None:
                    cells[column.name] = blob(cells[column.name].raw.hex())
        return _as_json(cells) | own | {"_token": partition.token}

    def current(self, now):
        return [self._row(p, *row) for p in self._partitions(self.epochs[-1]) for row in p.current(now)]

    def history(self):
        return [
            self._row(partition, *version)
            for number, writes in enumerate(self.epochs)
            for partition in self._partitions(writes)
            for version in partition.versions(self._truncated_at(number))
        ]

    def _truncated_at(self, number):
        """Just after the last write that it removed, or at the first write after it if that is earlier."""
        if not (later := self.epochs[number + 1 :]):
            return math.inf
        after_last = max(write.end for write in self.epochs[number]) + 1
        return min([after_last, *(write.start for epoch in later for write in epoch)])
