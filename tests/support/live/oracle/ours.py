"""What cdclog makes of a scenario, in the comparator's terms."""

import io
import re
from collections import defaultdict
from functools import cache
from unittest import mock

from cdclog.engine import log_schema, select
from cdclog.engine.columnar import uuids
from cdclog.engine.columnar.arrays import numbers
from cdclog.engine.mutation_schema import value_field
from cdclog.errors import InputError
from cdclog.pipeline import simulate
from cdclog.query.output import ResultSet, write_jsonl
from tests.support.live.oracle import images, rows
from tests.support.scripts import START, by_token, exported, micros


def _lines(columns, batches):
    write_jsonl(ResultSet("", columns, batches), out := io.StringIO(), with_name=False)
    return out.getvalue().splitlines()


def _selected(table, writes, query):
    return _lines(
        select.state_columns(table, query), select.select_all(table, by_token(table, writes), query)
    )


def refusal(ddl, cql):
    """Why a statement is refused, if it is."""
    try:
        simulate.read_script(cql, START, _schema(ddl))
    except InputError as error:
        return str(error)
    return None


def row_after(ddl, cql):
    """As SELECT JSON spells the one row that a statement writes."""
    script = simulate.read_script(cql, START, _schema(ddl))
    [text] = _selected(script.schema.tables["ks.t"], script.writes["ks.t"], select.Query(START))
    return text


@cache
def _schema(ddl):
    return simulate.read_script(ddl, START).schema


class Ours:
    def __init__(self, scenario):
        [self._model] = scenario.tables
        self.refused = set()
        lines, requests = scenario.cql.split("\n"), scenario.lines
        while True:
            try:
                script = simulate.read_script("\n".join(lines), START)
                with mock.patch("cdclog.errors.MAX_ERRORS_SHOWN", len(lines)):
                    self._log = simulate.logs(script)["ks.t"]
                break
            except InputError as error:
                named = {int(line) for line in re.findall(r"(?m)^<cql>:(\d+)", str(error))}
                # A request that is refused in one partition still acts in others, until it is taken out.
                for line in sorted(named, key=lambda n: (requests[n].statements[0].timestamp or 0, n)):
                    self.refused.add(line)
                    lines[line - 1] = ""
                    if requests[line].batch or " IN " in requests[line].cql:
                        break
        self._table, self._writes = script.schema.tables["ks.t"], script.writes["ks.t"]

    def state(self, query):
        return [rows.row(text, self._model) for text in _selected(self._table, self._writes, query)]

    def export(self, received):
        texts = exported(
            self._table, self._writes, dialect="cassandra", until=received + 1, received=received
        )
        return [text for text in texts if not text.startswith("--")]

    def _partitions(self):
        """The partition key of each write."""
        key = {value_field(column): column.type for column in self._table.current.partition_key}
        return [
            tuple(map(rows.value, rows.load(text).values(), (c.type for c in self._model.partition_key)))
            for text in _lines(key, [self._writes])
        ]

    def tokens(self):
        return dict(zip(self._partitions(), self._writes["token"].to_pylist(), strict=True))

    def places(self):
        """Where each line's request comes in the log's order."""
        found = self._writes.select(["line", "start", "tiebreak"]).to_pylist()
        return {row["line"]: (row["start"], row["tiebreak"]) for row in found}

    def groups(self):
        """By partition key, in log order: the lines of the requests behind each group, its time, its rows."""
        tails, lines = uuids.tail_bytes(numbers(self._writes["tiebreak"])), defaultdict(set)
        for tail, line in zip(tails, self._writes["line"].to_pylist(), strict=True):
            lines[bytes(tail).hex()].add(line)
        columns, by_time = log_schema.log_columns(self._table), defaultdict(list)
        for text in _lines(
            columns, [log_schema.plain_batch(batch, columns) for batch in self._log.to_batches()]
        ):
            row = rows.load(text)
            by_time[row["cdc$time"]].append(row)
        found = defaultdict(list)
        for time, group in by_time.items():
            key = images.key_of(group[0], self._model.partition_key)
            found[key].append((lines[time.replace("-", "")[16:]], micros(group[0]), group))
        return found
