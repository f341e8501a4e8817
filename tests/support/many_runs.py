"""A warehouse without a JVM, with several generations, that takes writes run by run."""

import tempfile
from functools import partial
from pathlib import Path
from unittest import mock

from cdclog.engine.cdc_log.emitter import Emitter
from cdclog.engine.mutation_schema import STREAM
from cdclog.engine.ring.streams import vnode_streams
from cdclog.engine.select import Query, compact
from cdclog.iceberg.data_files import mutation_fields, mutations_writer
from cdclog.iceberg.manifests import Change, NewFile
from cdclog.query.arrow import LogFilter, read_log, read_state
from cdclog.query.time_travel import MutationScan
from cdclog.times import FOREVER
from tests.support.local_site import ListedTable, LocalSite
from tests.support.scripts import START, project, spelled

# Boundaries in the thick of the random scenarios' timestamps. Few streams, so that partitions share them.
STARTS = (0, START + 8, START + 9, START + 15)
STREAMS = [vnode_streams(start, 1, 1, 2) for start in STARTS]


class Runs:
    def __init__(self, ddl, chunk_rows=1000):
        self.folder, self.chunk_rows = tempfile.TemporaryDirectory(), chunk_rows
        self.site = LocalSite(Path(self.folder.name, "warehouse"))
        with self.site.open() as warehouse:
            warehouse.state.remove_generation(*warehouse.state.generations())
            for start, streams in zip(STARTS, STREAMS, strict=True):
                warehouse.state.add_generation(start, None, "", streams)
        self.site.publish(ddl)

    def run(self, statements, **options):
        with mock.patch("cdclog.pipeline.emit.Emitter", partial(Emitter, chunk_rows=self.chunk_rows)):
            return self.site.publish("\n".join(statements), **options)

    def compact(self):
        """Replaces all history by checkpoint rows. Retention, which chooses what to replace, needs Spark."""
        with self.site.open() as warehouse:
            for name in warehouse.state.published().schema.tables:
                scan = MutationScan.of(warehouse, name, FOREVER)
                if not (ref := scan.stored.writes):
                    continue
                fields = mutation_fields(scan.table, ref)
                with (
                    NewFile(ref.location, "compacted") as sink,
                    mutations_writer(sink, fields.arrow) as writer,
                ):
                    for batch in compact(scan.table, scan.writes(), self.chunk_rows):
                        writer.write_batch(batch.drop_columns(STREAM))
                change = Change(fields, [sink.written], replace_all=True)
                ref = ListedTable(None, ref.identifier).commit(change, None, ref.location)
                stored = scan.stored.with_outputs(scan.stored.outputs | {"writes": ref})
                warehouse.state.publish(warehouse.state.published().with_stored(scan.table, stored))

    def _rows(self, read):
        with self.site.open() as warehouse:
            published = warehouse.state.published()
            found = {
                name: read(warehouse, published, table) for name, table in published.schema.tables.items()
            }
            return {name: spelled(rows.columns, rows.batches) for name, rows in found.items()}

    def log(self):
        logs = self._rows(partial(read_log, wanted=LogFilter()))
        for rows in logs.values():
            assert len(set(project(rows, "cdc$time", "seq"))) == len(rows), "a CDC batch was published twice"
        return logs

    def state(self, now):
        return self._rows(partial(read_state, query=Query(now)))


def any_time(chance):
    """Among the timestamps of a random scenario."""
    return START + chance.randint(-3, 2) * 10**6 + chance.randint(0, 40)
