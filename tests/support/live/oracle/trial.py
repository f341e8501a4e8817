"""Runs one scenario through Cassandra and through cdclog, and lists where they differ."""

import re
from collections import Counter

from cdclog.engine.select import Query
from tests.support.live.oracle import images, rows
from tests.support.live.oracle.client import Refused
from tests.support.live.oracle.ours import Ours
from tests.support.live.oracle.workloads import SECONDS
from tests.support.model import SECOND

# Seconds after a replay. The markers that a script cannot delete live for one.
_WAITS = (1, 4, 200)


def start_afresh(node, ddl):
    replication = "{'class': 'SimpleStrategy', 'replication_factor': 1}"
    node.execute("DROP KEYSPACE IF EXISTS ks", 0)
    node.execute(f"CREATE KEYSPACE ks WITH replication = {replication} AND durable_writes = false", 0)
    for statement in ddl:
        node.execute(statement, 0)


def without_cdc(ddl):
    """Cassandra's option of that name is a flag."""
    return re.sub(r"cdc = \{.*?\}", "cdc = false", ddl).splitlines()


def _end_of(second):
    return (second + 1) * SECOND - 1


def _has_json_keys(request):
    """JSON spells NaN and the infinities as null, so an image with such a key cannot be paired with a row."""
    relations = (relation for statement in request.statements for relation in statement.clustering)
    return all(value.finite for relation in relations for row in relation.operands for value in row)


class Trial:
    def __init__(self, node, scenario, ours=None):
        self._node, self._scenario, self._ours = node, scenario, ours or Ours(scenario)
        [self._table], self._requests = scenario.tables, scenario.lines
        # Without timestamps of their own, Cassandra's writes have those of its clock.
        self._is_timed = all(request.is_timestamped for request in scenario.requests)
        self._groups, self._applied = self._ours.groups(), set()
        self.counts, self.differences = Counter(), []

    def run(self):
        start_afresh(self._node, without_cdc(self._scenario.ddl))
        by_second = {second: [] for second in SECONDS}
        for timestamp, _, line in sorted(self._order()):
            by_second[timestamp // SECOND].append(line)
        # Later deletes hide much, so the export is compared along the way too.
        originals = {second: {} for second in (SECONDS[1::2] if self._is_timed else SECONDS[-1:])}
        for second, lines in by_second.items():
            selected = self._select(second)
            for line in lines:
                selected = self._write(line, second, selected)
            self._compare_state(second, until=_end_of(second) + 1)
            self._compare_tokens(second)
            if second in originals:
                originals[second] = {second + n: self._select(second + n, self._is_timed) for n in _WAITS}
        for wait in _WAITS:
            self._compare_state(SECONDS[-1] + wait, until=_end_of(SECONDS[-1] + wait))
        for second, selected in originals.items():
            self._compare_export(second, selected)
        return self

    def _order(self):
        places = self._ours.places()
        for line, request in self._requests.items():
            if self._is_timed:
                yield *places.get(line, (min(s.timestamp for s in request.statements), 0)), line
            else:
                yield SECONDS[0] * SECOND, 0, line

    def _select(self, second, with_times=False):
        return rows.select(self._node, self._table, second, with_times)

    def _compare(self, kind, where, ours, theirs):
        self.counts[f"{kind} rows"] += len(theirs)
        if ours != theirs:
            one, other = next(
                pair for pair in zip([*ours, None], [*theirs, None], strict=False) if pair[0] != pair[1]
            )
            if isinstance(one, dict) and isinstance(other, dict):
                one, other = (
                    {k: v for k, v in row.items() if one.get(k) != other.get(k)} for row in (one, other)
                )
            self.differences.append((kind, f"{where}: cdclog has {one}, Cassandra {other}"))

    def _write(self, line, second, before):
        """Returns the table's rows after the request."""
        request = self._requests[line]
        self.counts.update(requests=1, statements=len(request.statements))
        try:
            self._node.execute(request.cql, second)
        except Refused as error:
            self.counts["refused requests"] += 1
            if line not in self._ours.refused:
                self.differences.append(("refusal", f"only Cassandra refuses {request.cql} {error}"))
            return before
        if line in self._ours.refused:
            self.differences.append(("refusal", f"only cdclog refuses {request.cql}"))
        self._compare_images(images.PRE_IMAGE, line, before)
        self._applied.add(line)
        self._compare_images(images.POST_IMAGE, line, after := self._select(second))
        return after

    def _compare_images(self, kind, line, selected):
        """A SELECT sees what an image does if Cassandra has had exactly the groups that the image follows."""
        for key, groups in self._groups.items():
            done = [bool(lines & self._applied) for lines, _, _ in groups]
            edge = sum(done) - (kind == images.POST_IMAGE)
            if (
                done != sorted(done, reverse=True)
                or not 0 <= edge < len(groups)
                or line not in groups[edge][0]
            ):
                continue
            lines, _, group = groups[edge]
            if not all(_has_json_keys(self._requests[own]) for own in lines):
                continue
            partition = [row for row in selected if self._partition_of(row) == key]
            self.counts["pre-images" if kind == images.PRE_IMAGE else "post-images"] += sum(
                images.operation(row) == kind for row in group
            )
            for problem in images.differences(self._table, group, partition, kind):
                self.differences.append(("image", f"op {kind} of line {line}: {problem}"))

    def _partition_of(self, row):
        return tuple(row[column.name] for column in self._table.partition_key)

    def _compare_state(self, second, until):
        query = Query(_end_of(second), until, self._is_timed, self._is_timed)
        self._compare("state", f"at {second}", self._ours.state(query), self._select(second, self._is_timed))

    def _compare_tokens(self, second):
        key, tokens = ", ".join(column.name for column in self._table.partition_key), self._ours.tokens()
        found = self._node.select(f"SELECT token({key}) AS t FROM ks.t", second)
        theirs = {
            self._partition_of(row): own["t"] for row, own in zip(self._select(second), found, strict=True)
        }
        self._compare("token", "tokens", [tokens.get(key) for key in theirs], list(theirs.values()))

    def _compare_export(self, now, originals):
        start_afresh(self._node, [])
        for request in self._ours.export(_end_of(now)):
            self.counts["exported requests"] += 1
            try:
                self._node.execute(request, now)
            except Refused as error:
                self.differences.append(("export", f"Cassandra refuses {request} {error}"))
        for second, original in originals.items():
            self._compare("export", f"at {second}", self._select(second, self._is_timed), original)
