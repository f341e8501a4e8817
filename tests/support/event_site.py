"""A warehouse whose control database is real, and whose writes are kept in memory in place of Iceberg."""

from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from cdclog.config import Settings
from cdclog.engine.mutation_schema import mutation_schema
from cdclog.iceberg.refs import SnapshotRef
from cdclog.pipeline.simulate import read_script
from cdclog.state_store.runs import RunState
from cdclog.warehouse import Warehouse
from tests.support.event_consumer import from_lines
from tests.support.scripts import START, command, parse_jsonl

_TESTS = {
    "=": pc.equal,
    "!=": pc.not_equal,
    "<": pc.less,
    ">=": pc.greater_equal,
    "in": lambda values, wanted: pc.is_in(values, pa.array(wanted)),
}


class MemorySite:
    def __init__(self, root):
        self.root, self.writes, self.rows_read = root, {}, 0

    def open(self):
        return Warehouse(Settings(warehouse=self.root), create=True)

    def run(self, *statements):
        with self.open() as warehouse:
            runs, published = warehouse.state.runs, warehouse.state.published()
            run = runs.begin(holds_lock=True)
            script = read_script("\n".join(statements), START + run * 10**6, published.schema, run)
            published = replace(published, schema=script.schema)
            for name, table in script.schema.tables.items():
                parts = [mutation_schema(table).empty_table(), *self.writes.get(str(table.id), ())]
                parts += [pa.table(script.writes[name])] if name in script.writes else []
                rows = pa.concat_tables(parts, promote_options="permissive")
                self.writes[str(table.id)] = [rows]
                pin = SnapshotRef(str(table.id), "", len(rows), "", 0) if len(rows) else None
                published = published.with_stored(table, replace(published.stored(table), writes=pin))
            warehouse.state.publish(published)
            runs.mark(run, RunState.PUBLISHED)

    def scan(self, pin, properties, columns, where):
        [rows] = self.writes[pin.identifier]
        for name, operator, value in where:
            rows = rows.filter(_TESTS[operator](rows[name], value))
        self.rows_read += len(rows)
        return filter(len, rows.select(columns).to_batches())

    def export(self, *words):
        return command("export", "ks.t", "--to", "debezium", "--warehouse", self.root, *words)

    def events(self, *words):
        code, out, err = self.export(*words)
        assert code == 0, err
        return list(from_lines(out))

    def resume(self):
        """Exports to the folder `out`, and returns what that added."""
        before = len(self.topic())
        code, _, err = self.export("--output", self.root.parent / "out")
        assert code == 0, err
        return self.topic()[before:]

    def topic(self):
        files = sorted((self.root.parent / "out").glob("*.jsonl"))
        return list(from_lines("".join(file.read_text() for file in files)))

    def state(self):
        return parse_jsonl(command("state", "ks.t", "--format", "jsonl", "--warehouse", self.root)[1])


CDC = "WITH cdc = {'enabled': true};"
TABLE = f"CREATE TABLE ks.t (p int, c int, s int STATIC, v int, PRIMARY KEY (p, c)) {CDC}"


def insert(c, v, at, p=0, using=""):
    return f"INSERT INTO ks.t (p, c, v) VALUES ({p}, {c}, {v}) USING TIMESTAMP {at}{using};"
