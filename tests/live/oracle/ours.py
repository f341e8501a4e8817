"""What cdclog makes of a scenario, in the comparator's terms."""

import io
import re
from collections import defaultdict

from cdclog.errors import InputError
from cdclog.log import public, state, uuids
from cdclog.log.arrays import numbers
from cdclog.log.layout import value_field
from cdclog.pipeline import in_memory
from cdclog.sinks.text import Rows, write_jsonl
from tests.live.oracle import images, rows
from tests.support import START, by_token, exported, micros


def _lines(columns, batches):
    write_jsonl(Rows("", columns, batches), out := io.StringIO(), with_name=False)
    return out.getvalue().splitlines()


class Ours:
    def __init__(self, scenario):
        [self._model] = scenario.tables
        self.refused = set()
        lines = scenario.cql.split("\n")
        while True:
            try:
                script = in_memory.read_script("\n".join(lines), START)
                self._log = in_memory.logs(script)["ks.t"]
                break
            except InputError as error:
                for line in map(int, re.findall(r"(?m)^<cql>:(\d+)", str(error))):
                    self.refused.add(line)
                    lines[line - 1] = ""
        self._table, self._writes = script.schema.tables["ks.t"], script.writes["ks.t"]

    def state(self, query):
        found = state.select_all(self._table, by_token(self._table, self._writes), query)
        return [
            rows.row(text, self._model) for text in _lines(state.state_columns(self._table, query), found)
        ]

    def export(self, received):
        texts = exported(self._table, self._writes, dialect="cassandra", received=received)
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
        columns, by_time = public.log_columns(self._table), defaultdict(list)
        for text in _lines(columns, [public.plain_batch(batch, columns) for batch in self._log.to_batches()]):
            row = rows.load(text)
            by_time[row["cdc$time"]].append(row)
        found = defaultdict(list)
        for time, group in by_time.items():
            key = images.key_of(group[0], self._model.partition_key)
            found[key].append((lines[time.replace("-", "")[16:]], micros(group[0]), group))
        return found
