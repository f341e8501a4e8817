"""A seeded campaign: spoils one thing that a later run has staged, and asks the rules.

`python -m tests.support.corruptions SEED COUNT` prints how many of each kind were caught. The faults are as
hard to see as they can be made: the emitter's count of rows is corrected, and so may be the rows' numbering.
"""

import copy
import logging
import sys
import tempfile
import uuid
from collections import Counter
from dataclasses import replace
from itertools import count, groupby, islice
from pathlib import Path
from random import Random
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from cdclog.engine import log_schema
from cdclog.engine.log_schema import (
    DELETED,
    END_OF_BATCH,
    GENERATION,
    OPERATION,
    SEQUENCE,
    STREAM_ID,
    TIME,
    TTL,
    WRITETIME,
)
from cdclog.iceberg.data_files import POSITION_DELETES, log_file_schema
from cdclog.iceberg.file_scan import RowFilter
from cdclog.iceberg.manifests import DeleteFile, described
from cdclog.pipeline import emit as emit_stage
from cdclog.pipeline.check import rule_metrics, staged_tables
from cdclog.pipeline.ingest.stage import ingest
from cdclog.pipeline.plan import NothingNew
from tests.support.local_site import LocalSite, listed_files, read_files, violations_in, without_jvm
from tests.support.many_runs import any_time
from tests.support.model import random_scenario

PER_RUN = 10


def other_value(rng, type_, old=None):
    """Of that Arrow type, and as close to `old` as it can be. It may be the same, by chance."""
    if pa.types.is_struct(type_):
        fields = dict(old or dict.fromkeys(type_.names))
        name = rng.choice(type_.names)
        return fields | {name: other_value(rng, type_.field(name).type, fields[name])}
    if pa.types.is_list(type_):
        items, is_map = list(old or []), pa.types.is_struct(type_.value_type)
        how = rng.choice(["drop", "double", "change", "reverse"] if items else ["change"] * 3 + ["reverse"])
        at = rng.randrange(len(items) or 1)
        if how == "change" and items:
            items[at] = other_value(rng, type_.value_type, items[at])
        elif how == "change":
            item = other_value(rng, type_.value_type)
            items = [{f.name: other_value(rng, f.type) for f in type_.value_type} if is_map else item]
        else:
            items[at : at + 1] *= {"drop": 0, "double": 2, "reverse": 1}[how]
        return items[::-1] if how == "reverse" else items
    if type_ == pa.bool_():
        return rng.random() < 0.7 if old is None else not old
    if type_ == pa.string():
        return rng.choice(["GARBAGE", f"{old or ''}0", (old or "0")[:-1] + rng.choice("0123456789")])
    if type_ == pa.binary():
        return bytes([*(old or b"")[:-1], rng.randrange(256)])
    return rng.choice([99, (old or 0) - 1 if (old or 0) > 0 else (old or 0) + 1])


class Corrupter:
    """Each public method changes `rows`, a list of the staged log's, in place."""

    def __init__(self, rng, table, rows, schema):
        self.rng, self.table, self.rows, self.schema = rng, table, rows, schema
        self.at = rng.randrange(len(rows))
        self.row = rows[self.at]
        self.batch = [row for row in rows if _batch_of(row) == _batch_of(self.row)]

    def _change(self, names, rows=None):
        if not names:
            return
        rng, filled = self.rng, [name for name in names if self.row[name] is not None]
        name = rng.choice(filled if filled and rng.random() < 0.8 else names)
        new = other_value(rng, self.schema.field(name).type, self.row[name])
        new = rng.choice([new, new, None, rng.choice(self.rows)[name]])
        for row in rows or [self.row]:
            row[name] = new

    def _columns(self, is_key):
        return [column.name for column in self.table.log_columns if column.is_key == is_key]

    def _maybe_renumber(self):
        if self.rng.random() < 0.7:
            for _, own in groupby(self.rows, _batch_of):
                for number, row in enumerate(batch := list(own)):
                    row.update({SEQUENCE: number, END_OF_BATCH: row is batch[-1] or None})

    def value(self):
        self._change(self._columns(is_key=False))

    def value_in_a_whole_batch(self):
        self._change(self._columns(is_key=False), [row for row in self.batch if row[OPERATION] in (1, 2, 9)])

    def key(self):
        self._change(self._columns(is_key=True))

    def key_in_a_whole_batch(self):
        self._change(self._columns(is_key=True), self.batch)

    def deletion_mark(self):
        self._change([name for name in self.schema.names if name.startswith(DELETED)])

    def ttl(self):
        self._change([TTL])

    def operation(self):
        neighbour = {1: 2, 2: 1, 5: 6, 6: 5, 7: 8, 8: 7}.get(self.row[OPERATION])
        self.row[OPERATION] = self.rng.choice([neighbour, neighbour, self.rng.randrange(10)])

    def header(self):
        self._change([STREAM_ID, TIME, SEQUENCE, END_OF_BATCH, GENERATION, WRITETIME])

    def time_of_a_batch(self):
        old, shift = uuid.UUID(self.row[TIME]), self.rng.choice([-10, 0, 1, 10, 10**7])
        new = uuid.UUID(int=old.int + (shift << 96 or 1))
        for row in self.batch:
            row.update({TIME: str(new), WRITETIME: row[WRITETIME] + shift // 10})

    def row_dropped(self):
        del self.rows[self.at]
        self._maybe_renumber()

    def row_doubled(self):
        self.rows.insert(self.at, dict(self.row))
        self._maybe_renumber()

    def row_moved(self):
        to = self.rng.choice([self.at - 1, self.at + 1, self.rng.randrange(len(self.rows))])
        self.rows.insert(max(to, 0), self.rows.pop(self.at))
        self._maybe_renumber()

    def row_moved_to_another_batch(self):
        other = self.rng.choice(self.rows)
        self.row.update({name: other[name] for name in (STREAM_ID, TIME, WRITETIME)})
        self.rows.insert(self.rows.index(other), self.rows.pop(self.at))
        self._maybe_renumber()

    def batch_dropped(self):
        self.rows[:] = [row for row in self.rows if _batch_of(row) != _batch_of(self.row)]


def _batch_of(row):
    return row[STREAM_ID], row[TIME]


class LaterRun:
    """A run whose valid log is staged. Each kind of fault gives its emit result, spoiled."""

    def __init__(self, rng, run, folder):
        self.rng, self.run, self.files = rng, run, (f"{folder}/{n}.parquet" for n in count())
        self.ingested = run.ingested()
        self.generation = self.ingested.generations[0]
        self.valid = emit_stage.emit(run, self.generation)
        self.table = run.tables[min(self.valid.logs)]
        self.stored, self.log = run.base.stored(self.table), self.valid.logs[self.table.id]
        self.columns = log_schema.log_columns(self.table)
        self.schema = self._plain(self.valid).schema

    def _plain(self, emitted):
        rows = read_files(log_schema.staged_schema(self.table), emitted.logs[self.table.id].rows)
        batch = pa.record_batch([column.combine_chunks() for column in rows.columns], rows.schema)
        plain = log_schema.plain_batch(batch, self.columns)
        for name in (GENERATION, WRITETIME, log_schema.VERSION):
            plain = plain.append_column(name, batch[name].cast(pa.int64()))
        return plain

    def outcome(self, emitted):
        """What publication would add and remove."""
        deletes = emitted.logs[self.table.id].deletes
        removed = [pq.read_table(entry.file.location).to_pylist() for entry in deletes]
        rows, kept = self._plain(emitted).to_pylist(), len(emitted.logs[self.table.id].retracted)
        return repr(rows), sorted(repr(row) for own in removed for row in own), kept

    def broken_rules(self, emitted):
        staged = staged_tables(self.run, self.generation, self.ingested, emitted)
        return violations_in(rule_metrics(self.run, staged, emitted))

    def _with(self, extra_rows=0, **changes):
        id_, metrics = self.table.id, self.valid.metrics[self.table.id]
        counts = replace(metrics, new_rows=metrics.new_rows + extra_rows)
        logs = self.valid.logs | {id_: replace(self.log, **changes)}
        return replace(self.valid, metrics=self.valid.metrics | {id_: counts}, logs=logs)

    def _written(self, rows):
        pq.write_table(rows, file := next(self.files))
        return described(file)

    def in_rows(self, kind):
        before = self._plain(self.valid).to_pylist()
        if not (rows := copy.deepcopy(before)):
            return self.valid
        getattr(Corrupter(self.rng, self.table, rows, self.schema), kind)()
        plain, schema = (
            pa.RecordBatch.from_pylist(rows, self.schema),
            log_file_schema(self.table, self.stored.log),
        )
        public = log_schema.public_batch(plain, self.columns)
        plain = plain.append_column(log_schema.COMMIT_VERSION, pa.array([self.run.id] * len(rows), "int32"))
        columns = [(public if name in self.columns else plain)[name] for name in schema.names]
        files = [self._written(pa.table(columns, schema.names).cast(schema))] if rows else []
        return self._with(len(rows) - len(before), rows=files)

    def history_withheld(self):
        """All that emit loads of it, or the rows of some statements."""
        share, real = self.rng.choice([1, 0.5, 0.15]), emit_stage._with_history
        run, lost = self.run.id, [number for number in range(200) if self.rng.random() < share]

        def is_loaded(batch):
            return (np.asarray(batch["run"]) == run) | ~np.isin(batch["statement"], lost)

        def with_gaps(*arguments):
            return [
                replace(f, row_filter=RowFilter(["run", "statement"], is_loaded)) for f in real(*arguments)
            ]

        with mock.patch.object(emit_stage, "_with_history", with_gaps):
            return emit_stage.emit(self.run, self.generation)

    def replaced_row_left(self):
        if not self.log.deletes:
            return self.valid
        entry, *others = self.rng.sample(self.log.deletes, len(self.log.deletes))
        positions = pq.read_table(entry.file.location)
        kept = positions.filter(np.arange(len(positions)) != self.rng.randrange(len(positions)))
        return self._with(deletes=[*others, DeleteFile(self._written(kept), entry.data_file)])

    def published_row_removed(self):
        if not (files := list(listed_files(self.stored.log))):
            return self.valid
        file = self.rng.choice(files)
        row = {"file_path": file, "pos": self.rng.randrange(pq.read_metadata(file).num_rows)}
        if repr(row) in self.outcome(self.valid)[1] or any(
            row in pq.read_table(own).to_pylist() for own in listed_files(self.stored.log)[file]
        ):
            return self.valid
        extra = DeleteFile(self._written(pa.Table.from_pylist([row], POSITION_DELETES)), file)
        return self._with(deletes=[*self.log.deletes, extra])

    def retracted_rows_lost(self):
        return self._with(retracted=self.log.retracted[1:])


IN_ROWS = [name for name in vars(Corrupter) if not name.startswith("_")]
KINDS = [*IN_ROWS, "history_withheld", "replaced_row_left", "published_row_removed", "retracted_rows_lost"]


def trials(seed):
    """Endless: the scenario's seed, the kind of fault, and the rules that it broke."""
    for number in count(seed * 10**6):
        rng, scenario = Random(number), random_scenario(number)
        requests = [request.cql for request in scenario.requests]
        first, second = sorted(rng.choices(range(1, len(requests)), k=2))
        with tempfile.TemporaryDirectory() as folder, without_jvm():
            site = LocalSite(Path(folder, "warehouse"), open_bounds=rng.choice(["omitted", "explicit"]))
            for text in ([scenario.ddl, *requests[:first]], requests[first:second]):
                if text:
                    site.publish("\n".join(text), on_error="quarantine")
                if rng.random() < 0.3:
                    site.checkpoint(any_time(rng))
            with site.planned("\n".join(requests[second:]), on_error="quarantine") as run:
                if isinstance(run, NothingNew) or not ingest(run).generations:
                    continue
                later = LaterRun(rng, run, folder)
                assert later.broken_rules(later.valid) == {}, f"a false alarm, with the seed {number}"
                for kind in rng.choices(KINDS, [3, *[1] * (len(IN_ROWS) - 1), 3, 1, 1, 1], k=PER_RUN):
                    emitted = later.in_rows(kind) if kind in IN_ROWS else getattr(later, kind)()
                    if later.outcome(emitted) != later.outcome(later.valid):
                        yield number, kind, set(later.broken_rules(emitted))


def main(seed, size):
    logging.disable(logging.WARNING)
    made, missed, rules = Counter(), [], Counter()
    for number, kind, broken in islice(trials(seed), size):
        made[kind] += 1
        rules.update(broken if len(broken) == 1 else ())
        missed += [] if broken else [(kind, number)]
    for kind in KINDS:
        seeds = [number for own, number in missed if own == kind]
        print(f"{kind.replace('_', ' '):28} {made[kind] - len(seeds):5} of {made[kind]:5}", *seeds)
    print(f"{size - len(missed):,} of {size:,} caught. By one rule alone: {dict(rules.most_common())}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
