"""Spoils what a later run has staged for a current or history table, and asks the rules.

python -m tests.support.table_corruptions SEED COUNT
"""

import logging
import sys
import tempfile
from collections import Counter
from dataclasses import replace
from itertools import count, islice, product
from pathlib import Path
from random import Random

import pyarrow as pa
import pyarrow.parquet as pq

from cdclog.iceberg.data_files import POSITION_DELETES
from cdclog.iceberg.manifests import DeleteFile, described
from cdclog.pipeline.check import rule_metrics, staged_tables
from cdclog.pipeline.emit import emit
from cdclog.pipeline.ingest.stage import ingest
from cdclog.pipeline.materialized.refresh import RowsManifest
from cdclog.pipeline.plan import NothingNew
from tests.support.local_site import LocalSite, checking_in_buckets, listed_files, violations_in, without_jvm
from tests.support.many_runs import any_time
from tests.support.model import random_scenario

TIMES = ("_expires_at", "_valid_from", "_valid_to")


class Spoiler:
    """Each public method gives the manifest with a fault, or None if it has no place for one."""

    def __init__(self, rng, written, ref, folder):
        self._rng, self._written, self._ref, self._folder = rng, written, ref, folder

    def _saved(self, rows):
        pq.write_table(rows, file := f"{self._folder}/{self._rng.getrandbits(64)}.parquet")
        return described(file)

    def _in_row(self, change, kind="rows"):
        """`change` takes a row and all the rows of its file, and gives what replaces the row."""
        if not (files := list(getattr(self._written, kind))):
            return None
        rows = pq.read_table(files.pop(self._rng.randrange(len(files))).location).combine_chunks()
        at = self._rng.randrange(len(rows))
        if (new := change(rows[at : at + 1], rows)) is None:
            return None
        return replace(
            self._written, **{kind: [*files, self._saved(pa.concat_tables([rows[:at], new, rows[at + 1 :]]))]}
        )

    def _with_other(self, row, values, names):
        """One of these columns, from `values`. Decimals that are equal by number are no fault."""
        name = self._rng.choice(names)
        new = row.set_column(row.schema.get_field_index(name), row.schema.field(name), values(name))
        old, now = (
            ascii(rows[name].cast(pa.int64()) if name in TIMES else rows[name]) for rows in (row, new)
        )
        return None if old.partition("\n")[2] == now.partition("\n")[2] else new

    def row_lost(self):
        return self._in_row(lambda row, _: row[:0])

    def row_doubled(self):
        return self._in_row(lambda row, _: pa.concat_tables([row, row]))

    def value_lost(self):
        def change(row, _):
            names = [name for name in row.schema.names if row[name][0].is_valid and name != "_token"]
            return self._with_other(row, lambda name: pa.nulls(1, row[name].type), names)

        return self._in_row(change)

    def value_of_another_row(self):
        def change(row, rows):
            other = self._rng.randrange(len(rows))
            return self._with_other(row, lambda name: rows[name][other : other + 1], row.schema.names)

        return self._in_row(change)

    def time_moved(self, kind="rows"):
        def change(row, _):
            def moved(name):
                time = row[name].cast(pa.int64())[0].as_py() or any_time(self._rng)
                return pa.array([time + self._rng.choice([-1, 1, 10**6])], row[name].type)

            return self._with_other(row, moved, [name for name in row.schema.names if name in TIMES])

        return self._in_row(change, kind)

    def copy_lost(self):
        return self._in_row(lambda row, _: row[:0], "copies")

    def copy_moved(self):
        return self.time_moved("copies")

    def replaced_row_left(self):
        if not self._written.deletes:
            return None
        rows = pq.read_table(self._written.deletes[0].file.location)
        at = self._rng.randrange(len(rows))
        kept = DeleteFile(self._saved(pa.concat_tables([rows[:at], rows[at + 1 :]])), None)
        return replace(self._written, deletes=[kept, *self._written.deletes[1:]])

    def published_row_removed(self):
        if not (files := listed_files(self._ref) if self._ref else None):
            return None
        file = self._rng.choice(sorted(files))
        row = {"file_path": file, "pos": self._rng.randrange(pq.read_metadata(file).num_rows)}
        known = [*files[file], *(entry.file.location for entry in self._written.deletes)]
        if any(row in pq.read_table(own).to_pylist() for own in known):
            return None
        extra = DeleteFile(self._saved(pa.Table.from_pylist([row], POSITION_DELETES)), None)
        return replace(self._written, deletes=[*self._written.deletes, extra])


KINDS = [name for name in vars(Spoiler) if not name.startswith("_")]


def trials(seed):
    """Endless: the scenario's seed, the output, the kind of fault, and the rules that it broke."""
    for number in count(seed * 10**6):
        rng, scenario = Random(number), random_scenario(number)
        requests = [request.cql for request in scenario.requests]
        cut = rng.randrange(1, len(requests))
        later = {1: ["TRUNCATE ks.t;"], 3: ["TRUNCATE ks.t;", *requests[cut:]]}.get(
            number % 6, requests[cut:]
        )
        with tempfile.TemporaryDirectory() as folder, without_jvm():
            site = LocalSite(Path(folder, "warehouse"), tables={"*": {"current": True, "history": True}})
            site.publish("\n".join([scenario.ddl, *requests[:cut]]), on_error="quarantine")
            with site.planned("\n".join(later), on_error="quarantine") as run:
                if not isinstance(run, NothingNew) and (generations := ingest(run).generations):
                    yield from ((number, *trial) for trial in _trials(rng, run, generations[-1], folder))


def _trials(rng, run, generation, folder):
    valid, ingested = emit(run, generation), run.ingested()

    def broken(emitted):
        with checking_in_buckets():
            return set(
                violations_in(rule_metrics(run, staged_tables(run, generation, ingested, emitted), emitted))
            )

    assert not broken(valid), "a false alarm"
    for id_, output, kind in product(valid.materialized, ("current", "history"), KINDS):
        written = valid.materialized[id_].get(output, RowsManifest())
        # A TRUNCATE drops some published rows anyway, so removing one may be no fault.
        ref = None if run.tables[id_].current.epoch else run.base.stored(run.tables[id_]).outputs.get(output)
        if spoiled := getattr(Spoiler(rng, written, ref, folder), kind)():
            changed = {id_: valid.materialized[id_] | {output: spoiled}}
            yield output, kind, broken(replace(valid, materialized=valid.materialized | changed))


def main(seed, size):
    logging.disable(logging.WARNING)
    found = list(islice(trials(seed), size))
    missed = [trial[:3] for trial in found if not trial[3]]
    print(dict(Counter(trial[2] for trial in found)))
    print(f"{size - len(missed):,} of {size:,} caught.", *missed)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
