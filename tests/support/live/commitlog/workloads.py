"""Statements for a node, and the same as a script that must give the same log.

As in the oracle's workloads, writes fall in even seconds and TTLs are odd, so that it does not matter whether
a cell expires at a whole second.
"""

import itertools
import re
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from enum import Enum

from tests.support.live.commitlog.nodes import create_keyspace
from tests.support.live.oracle import differences
from tests.support.live.oracle.client import Refused
from tests.support.live.oracle.workloads import Statements, random_table
from tests.support.model import SECOND, Scenario
from tests.support.model.changes import Kind
from tests.support.model.datatypes import ListOf, Scalar
from tests.support.model.statements import Action, Request
from tests.support.model.values import SCALARS
from tests.support.model.writes import partition_writes

# Recent, so that the longest TTLs are still running when a table is verified.
START = int(time.time()) // 2 * 2 - 600
_SECONDS = range(START, START + 12, 2)
_SPAN = 10  # microseconds that each step has to itself


class Trait(Enum):
    """Of a request that the two readings may log differently."""

    SHADOWS = "deletes something that it writes"
    ONE_KEY_RANGE = "deletes a range of one key"
    SEVERAL_TIMES = "has several timestamps"


@dataclass
class Step:
    """Requests that a node gets one by one. They share a timestamp, so the script has them as one batch."""

    timestamp: int
    requests: list  # each a list of statements
    traits: frozenset = frozenset()


@dataclass
class Workload:
    keyspace: str
    ddl: list
    steps: list  # in the order in which the node gets them
    lists: frozenset = frozenset()  # the columns
    accepted: list = field(default_factory=list)
    counts: Counter = field(default_factory=Counter)

    @property
    def table(self):
        return f"{self.keyspace}.t"

    @property
    def script(self):
        batches = (_request([s for own in step.requests for s in own]) for step in self.accepted)
        return "\n".join([*self.ddl, *batches])

    def create(self, client, replicas=1):
        for statement in [create_keyspace(self.keyspace, replicas), *self.ddl]:
            client.execute(statement, START)

    def send(self, client, part=0, parts=1):
        for step in self.steps[len(self.steps) * part // parts : len(self.steps) * (part + 1) // parts]:
            if taken := [own for own in step.requests if self._is_taken(client, own, step.timestamp)]:
                self.accepted.append(replace(step, requests=taken))
                self.counts["statements"] += sum(map(len, taken))
                self.counts["requests that share a timestamp"] += len(taken) * (len(taken) > 1)

    def _is_taken(self, client, statements, timestamp):
        try:
            client.execute(_request(statements), timestamp // SECOND)
        except Refused as error:
            assert re.search("List index|list which is null", str(error)), (error, statements)
            self.counts["requests refused for a list index"] += 1
            return False
        return True

    def traits(self):
        """By timestamp."""
        return {step.timestamp + n: step.traits for step in self.accepted for n in range(_SPAN)}


def _request(statements):
    kind = "UNLOGGED " * (len(statements) % 2)
    return statements[0] if len(statements) == 1 else f"BEGIN {kind}BATCH {' '.join(statements)} APPLY BATCH;"


class _Statements(Statements):
    def _key_pool(self, column):
        """More partitions than the model has, so that more rows are left to verify."""
        pool, datatype = super()._key_pool(column), column.type
        if column not in self.table.partition_key:
            return pool
        is_scalar = isinstance(datatype, Scalar)
        more = SCALARS[datatype.name] if is_scalar else [self.values.fresh(datatype) for _ in range(8)]
        return [value for value in dict.fromkeys(pool + more) if value.raw]

    def _ttl(self):
        return self.rng.choice([0, 1, 3, 5, 101, 86_401]) if self.rng.random() < 0.35 else None


def random_workloads(count, statements, vectors=True):
    """None has a compact table, which DESCRIBE puts in a comment. Vectors came with Cassandra 5.0."""

    def is_wanted(seed):
        maker = random_table(seed)
        ddl = Scenario((maker.table,), (), tuple(maker.values.udts)).ddl
        return not maker.table.compact and (vectors or "vector" not in ddl)

    seeds = itertools.islice(filter(is_wanted, itertools.count()), count)
    return [_random_workload(seed, statements) for seed in seeds]


def _random_workload(seed, statements):
    given = random_table(seed)
    maker, rng, table = _Statements(given.values, given.table, by_index=True), given.rng, given.table
    by_time, made = defaultdict(list), 0
    while made < statements:
        request = Request(tuple(maker.statement() for _ in range(rng.choice([1, 1, 1, 1, 2, 2, 3, 5]))))
        if differences.of_request(request):
            continue
        made += len(request.statements)
        start = rng.choice(_SECONDS) * SECOND + _SPAN * (1 + len(by_time))
        spread = 3 if rng.random() < 0.3 and not _list_actions(request) else 1
        if by_time and rng.random() < 0.2:
            earlier = rng.choice(list(by_time))
            if _may_share([*by_time[earlier], _timed(request, earlier, 1, rng)], earlier):
                start, spread = earlier, 1
        by_time[start].append(_timed(request, start, spread, rng))

    def renamed(cql):
        return re.sub(r"\bks\.", f"ks{seed}.", cql)

    steps = [
        Step(
            start,
            [[renamed(statement.cql) for statement in request.statements] for request in requests],
            frozenset(trait for request in requests for trait in _traits(request)),
        )
        for start, requests in by_time.items()
    ]
    lists = frozenset(c.name for c in table.columns if c.multicell and isinstance(c.type, ListOf))
    if lists:  # Cassandra orders a list by arrival.
        steps.sort(key=lambda step: step.timestamp)
    ddl = re.sub(r"cdc = \{.*?\}", "cdc = true", Scenario((table,), (), tuple(given.values.udts)).ddl)
    return Workload(f"ks{seed}", renamed(ddl).splitlines(), steps, lists)


def _timed(request, start, spread, rng):
    return Request(tuple(replace(s, timestamp=start + rng.randrange(spread)) for s in request.statements))


def _list_actions(request):
    return {edit.action for statement in request.statements for edit in differences.list_edits(statement)}


def _logged_times(request):
    """Deleting a collection is logged a microsecond late."""
    times = set()
    for statement in request.statements:
        delays = {edit.action is Action.DELETE and edit.column.multicell for edit in statement.edits}
        times |= {statement.timestamp + delay for delay in delays or {0}}
    return times


def _may_share(requests, timestamp):
    """Whether they mean the same as one batch."""
    if any(_logged_times(own) != {timestamp} for own in requests):
        return False
    if any(_list_actions(own).intersection(differences.READS_THE_LIST) for own in requests):
        return False
    # A tombstone that ties with an expiring cell would be taken for that cell's compacted copy.
    expiring, dead = set(), set()
    for number, request in enumerate(requests):
        for write in partition_writes(request, 0):
            for own in write.changes(_NoRows(), bytes(8)):
                if own.kind in (Kind.CELL, Kind.ELEMENT) and (own.ttl or own.value is None):
                    (expiring if own.ttl else dead).add((number, (write.key, own.row, own.column, own.key)))
    return not any(one != other and cell == same for one, cell in expiring for other, same in dead)


class _NoRows:
    def elements(self, row, column):
        return {}


def _traits(request):
    if _is_shadowing(request):
        yield Trait.SHADOWS
    if len(_logged_times(request)) > 1:
        yield Trait.SEVERAL_TIMES
    for statement in (s for s in request.statements if any(term.is_slice for term in s.clustering)):
        writes = partition_writes(Request((statement,)), 0)
        if any(change.kind is Kind.ROW_DELETE for write in writes for change in write.row_changes):
            yield Trait.ONE_KEY_RANGE


def _is_shadowing(request):
    for write in partition_writes(request, 0):
        # An overwritten collection's tombstone lies a microsecond early.
        written = [
            (own.row, own.timestamp - (own.edit.action is Action.ASSIGN and own.edit.column.multicell))
            for own in write.row_edits
        ]
        for delete in (change for change in write.row_changes if not change.is_write):
            others = [own for own in write.row_changes if own.kind is not delete.kind]
            for row, timestamp in written + [(own.row, own.timestamp) for own in others]:
                is_whole = delete.kind is Kind.PARTITION_DELETE
                is_covered = is_whole or (row is not None and delete.deletes_row(write.table, row))
                if is_covered and timestamp <= delete.timestamp:
                    return True
    return False


def scripted(keyspace, definition, requests):
    """Each request is a list of statements, in which @ stands for its timestamp. They are 2 seconds apart."""
    steps = []
    for number, statements in enumerate(requests):
        timestamp = (START + 2 * number) * SECOND
        steps.append(
            Step(timestamp, [[f"{own.replace('@', f'TIMESTAMP {timestamp}')};" for own in statements]])
        )
    return Workload(keyspace, [f"CREATE TABLE {keyspace}.t ({definition}) WITH cdc = true;"], steps)


def many_columns():
    """From 64 columns on, a row lists those that it has, or those that it lacks if it has half or more."""

    def update(key, row, columns):
        assignments = ", ".join(f"v{n:03} = {1000 * row + n}" for n in columns)
        return f"UPDATE wide.t USING @ SET {assignments} WHERE k = {key} AND c = {row}"

    requests = [
        [update(n, size, range(n - size, n)) for size in (1, n // 2 - 1, n // 2, n // 2 + 1, n - 1, n)]
        for n in (63, 64, 65, 140)
    ]
    columns = ", ".join(f"v{n:03} int" for n in range(140))
    return scripted("wide", f"k int, c int, {columns}, PRIMARY KEY (k, c)", requests)


def many_clustering_columns():
    """Which values are empty is said for 32 at a time."""
    names = [f"c{n}" for n in range(35)]

    def where(empty, depth=None):
        terms = (f"{name} = '{name * (n not in empty)}'" for n, name in enumerate(names[:depth]))
        return f"WHERE k = 1 AND {' AND '.join(terms)}"

    empties = [(), (0,), (31,), (32,), (31, 32, 34), range(35)]
    requests = [[f"UPDATE deep.t USING @ SET v = {n} {where(own)}"] for n, own in enumerate(empties)]
    requests += [
        [f"DELETE FROM deep.t USING @ {where((31,), 32)}"],
        [f"DELETE FROM deep.t USING @ {where((32,), 33)} AND c33 > ''"],
        [f"DELETE FROM deep.t USING @ {where((0,))}"],
        [f"UPDATE deep.t USING @ SET v = 9 {where(own)}" for own in empties[:4]],
    ]
    columns = ", ".join(f"{name} text" for name in names)
    return scripted("deep", f"k int, {columns}, v int, PRIMARY KEY (k, {', '.join(names)})", requests)
