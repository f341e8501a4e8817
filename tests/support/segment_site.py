"""A warehouse without a JVM that is given folders of segments."""

from functools import partial
from unittest import mock

from cdclog.engine.cdc_log.emitter import Emitter
from cdclog.options import RunOptions
from cdclog.pipeline.plan import NothingNew, plan
from cdclog.pipeline.runner import run_stages
from tests.support.local_site import LocalSite, with_stand_ins
from tests.support.scripts import START, command, parse_jsonl
from tests.support.segments import Segment


class SegmentSite(LocalSite):
    def __init__(self, folder, *tables, chunk_rows=1000, **settings):
        super().__init__(folder / "warehouse", **settings)
        self.landing, self.schema, self.chunk_rows = folder / "landing", folder / "schema.cql", chunk_rows
        self.landing.mkdir(parents=True)
        self.describe(*tables)
        self.now, self._ids = START, 0

    def describe(self, *tables):
        self.schema.write_text("".join(table if isinstance(table, str) else table.cql for table in tables))

    def land(self, *mutations, node="node1", **how):
        """A completed segment."""
        self._ids += 1
        return Segment([mutations], self._ids, **how).write(self.landing / node)

    def run(self, *inputs, is_polling=False, **options):
        """Its summary, or `NothingNew`."""
        options = RunOptions(**{"preimage": "full", "postimage": True} | options)
        with (
            self.open() as warehouse,
            warehouse.locked(),
            with_stand_ins(),
            mock.patch("cdclog.times.now", lambda: self.now),
            mock.patch("cdclog.pipeline.emit.Emitter", partial(Emitter, chunk_rows=self.chunk_rows)),
        ):
            given = [str(own) for own in inputs or [self.landing]]
            run = plan(warehouse, given, str(self.schema), options, is_polling)
            return run if isinstance(run, NothingNew) else run_stages(run)

    def deliver(self, *mutations, **how):
        self.land(*mutations, **how)
        return self.run()

    def rows(self, *words):
        with mock.patch("cdclog.times.now", lambda: self.now):
            code, out, err = command(*words, "--format", "jsonl", "--warehouse", self.root)
        assert code == 0, err
        return parse_jsonl(out)

    def log(self, table="ks.t"):
        return self.rows("show", table)

    def state(self, table="ks.t"):
        return self.rows("state", table)
