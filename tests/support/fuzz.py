"""Mangles valid files, which must then be read or refused with our own error, and quickly.

python -m tests.support.fuzz PARSER [SECONDS]
"""

import itertools
import json
import logging
import re
import sys
import tempfile
import time
import traceback
import tracemalloc
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from random import Random
from unittest import mock

import pyarrow as pa

from cdclog import InputError
from cdclog.pipeline.ingest.stage import ingest
from cdclog.pipeline.plan import plan
from cdclog.sources.scylla.generation_import import read_generations
from tests.support import exports, generation_exports, segment_samples
from tests.support.described_schemas import SCYLLA
from tests.support.mangled_segments import mangled_segments
from tests.support.model import random_scenario
from tests.support.reading import Reading, read
from tests.support.real_logs import random_logs
from tests.support.scripts import in_bulk

LONGEST_SECONDS = 10
MOST_BYTES = 64 * 2**20  # for segments of some kilobytes
SEEDS = 40
ODDITIES = [
    *(bytes([byte]) for byte in b"\"'\\,;:{}[]()-+.=?$ \t\r\n\0\x1a\xff\xc3"),
    *(
        b"null",
        b"NaN",
        b"1e999",
        b"9" * 30,
        b"-0",
        b"0x",
        b"\\u0000",
        b"\\ud800",
        b"\xef\xbb\xbf",
        b"/*",
        b"$$",
    ),
    *(b"[" * 500, b"{" * 500, b"(" * 500, b'{"a":' * 500, b"9" * 5000, b'""', b"''", "٣²".encode()),
]


def _of_log(*writers):
    def sample(seed):
        schema, (columns, rows), _ = random_logs(seed)
        rows = [row for row in rows if all(exports.cqlsh_holds(row[n], t) for n, t in columns.items())][:6]
        if seed % 3 == 0:  # the same values, as rows of the table
            columns = {
                name: type_ for name, type_ in columns.items() if not re.match(r"cdc\$[stbe][tian]", name)
            }
            rows = [{name: row[name] for name in columns} for row in rows if 0 < row["cdc$operation"] < 5]
        return schema, writers[seed // 3 % len(writers)](columns, rows)

    return sample


_EXPRESSIONS = """CREATE TYPE ks.u (a int, b text);
CREATE TABLE ks.t (k int, c int, n bigint, x double, d decimal, t timestamp, v text, l list<int>, u u,
  PRIMARY KEY (k, c)) WITH cdc = {'enabled': true, 'postimage': true};
INSERT INTO ks.t (k, c, n, x, d, u)
  VALUES (1, 2 * (3 % 2), -(4 - 1), CAST(3 AS double) / 2, 1.5 * 2, (1, 'a'));
UPDATE ks.t SET t = toTimestamp(now()) + 2d, v = 'a' + 'b', x = abs(-1.5) WHERE (k = 1) AND c = (int)2;
UPDATE ks.t SET n = n + 1 WHERE k = 1 AND c = 2 IF v LIKE 'a%' AND l[-1] = null AND x NOT IN (1, 2);
DELETE FROM ks.t WHERE k = 1 AND (c) > SCYLLA_CLUSTERING_BOUND (5) BYPASS LARGE_DATA_GUARDRAILS;
"""
_MIGRATIONS = """CREATE TABLE ks.t (k int PRIMARY KEY, v int, w ascii, e vector<float, 2>) WITH cdc = true;
CREATE TABLE geo.p (k int PRIMARY KEY, spot 'PointType');
CREATE CUSTOM INDEX i ON ks.t (e) USING 'vector_index';
UPDATE ks.t USING TIMESTAMP 30 SET v = 1, w = 'a' WHERE k = 1;
ALTER TABLE ks.t DROP v USING TIMESTAMP 20; ALTER TABLE ks.t ADD v int; ALTER TABLE ks.t ALTER w TYPE blob;
ALTER TABLE ks.t WITH cdc = {"enabled":"true","postimage":"true"};
UPDATE ks.t SET w = 0x01 WHERE k = 1; PRUNE MATERIALIZED VIEW ks.m; DROP INDEX ks.i;
"""


def _cql(seed):
    if seed % 5 < 2:
        return "", (_MIGRATIONS if seed % 5 else _EXPRESSIONS).encode()
    lines = random_scenario(seed).cql.splitlines(keepends=True)
    return "", (SCYLLA if seed % 10 == 9 else "".join(lines[:16])).encode()


def _json(seed):
    if seed % 4:
        return _of_log(exports.select_json, exports.dsbulk_json)(seed)
    records = [
        {
            "cql": "UPDATE t USING TTL ? SET m = m + ? WHERE k IN ?",
            "values": [5, {"1": "2026-03-01"}, [1, 2]],
        },
        {"cql": "INSERT INTO ks.t (k, l) VALUES (:k, :l)", "values": {"k": 1, "l": [1.5]}, "timestamp": 7},
        {"cql": "UPDATE t SET l = %s WHERE k = %s IF l = null", "values": [[1], 2], "applied": True, "ts": 7},
        {
            "batch": [
                "DELETE FROM t WHERE k = 1",
                {"cql": "DELETE FROM t WHERE k = %(k)s", "values": {"k": 2}},
            ]
        },
    ]
    text = "".join(json.dumps(record | {"keyspace": "ks"}) + "\n" for record in records)
    return "CREATE TABLE ks.t (k int PRIMARY KEY, m map<int, date>, l list<float>);", text.encode()


_PEOPLE = """CREATE TYPE ks.u (a int, b text);
CREATE TABLE ks.t (id text PRIMARY KEY, b blob, day date, m map<text, frozen<list<u>>>, note text, x double)
  WITH default_time_to_live = 99;"""
_TYPED_BY_HAND = [
    'Title\nid;day;x;note\na;13.02.2026;1,5;"C:\\dir\n2"\nb;01.02.2026;1.234;\\\\nas\n',
    "a\t0x00\t2/13/2026\t{k: [{a: 1, b: x y}]}\tp, q\t1.5\r\nb\t\t\t{}\t\t\r\n",
    "id,b,note,writetime(note),ttl(note),b_writetime\na,aGk=,n,2026-03-01T08:00:00.123456Z,60,5\nb,AAAA,,,,\n",
    " id | note\n----+------\n  a |    b\n\n(1 rows)\n",
]
_OPTIONS = [
    *({"header": value} for value in (False, True)),
    *({"columns": ("id", "_", "day", "x", *more)} for more in ((), ("note", "_"))),
    *({"format": name} for name in ("csv", "tsv", "cqlsh", "cqlsh-py39", "dsbulk")),
    {"delimiter": ";", "date_order": "mdy", "decimal_mark": "comma"},
    {"snapshot": True},
]


def _csv(seed):
    if seed % 5 < 2:
        return _PEOPLE, _TYPED_BY_HAND[seed // 5 % 4].encode()
    return _of_log(_cqlsh_with_header, exports.dsbulk_csv, exports.cqlsh)(seed)


def _generations(seed):
    exporters = (generation_exports.cqlsh, generation_exports.dsbulk)
    texts = exporters[seed % 2](generation_exports.ring()[:1], seed % 4 > 1)
    return None, "\n".join(texts).encode()


def _cqlsh_with_header(columns, rows):
    return exports.cqlsh(columns, rows, header=True)


SAMPLES = {
    "cql": cache(_cql),
    "csv": cache(_csv),
    "json": cache(_json),
    "generations": cache(_generations),
}


def mangled(text, rng):
    pieces = re.findall(rb"\w+|\W", text) or [b""]
    for _ in range(rng.choice([1, 1, 2, 5])):
        at = rng.randrange(len(pieces) + 1)
        others = rng.choices(rng.choice([pieces or ODDITIES, ODDITIES]), k=rng.randint(0, 2))
        pieces[at : at + rng.randint(0, 3)] = others
    text = b"".join(pieces)
    return text[: rng.randrange(len(text) + 1)] if rng.random() < 0.05 else text


@contextmanager
def within_memory():
    """Counts what is asked for, as the resident size misses an allocation that is never filled."""
    pool = pa.default_memory_pool()
    allowed = max(pool.max_memory(), pool.bytes_allocated() + MOST_BYTES)
    tracemalloc.start()
    try:
        yield
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak <= MOST_BYTES, f"Python allocated {peak:,} bytes"
        assert pool.max_memory() <= allowed, f"Arrow allocated {pool.max_memory():,} bytes"


def _read_segments(rng):
    # A run costs far more than a segment, so one that goes on after a fault is given several.
    on_error, count = rng.choice([("fail", 1), ("quarantine", 1), ("quarantine", 40)])
    files = mangled_segments(rng, count)
    # Tracing is slow, and later stages no longer see the files.
    watched = {stage.__name__: within_memory()(stage) for stage in (plan, ingest)}
    with mock.patch.multiple("tests.support.reading", **watched):
        return read(segment_samples.SCHEMA, files, on_error=on_error, preimage="full", postimage=True)


def _read_text(parser, case, rng):
    schema, text = SAMPLES[parser](case % SEEDS)
    text = mangled(text, rng)
    if parser == "generations":
        with tempfile.NamedTemporaryFile() as file:
            Path(file.name).write_bytes(text)
            read_generations([file.name], 12)
        return Reading([])
    with in_bulk(rng.random() < 0.5):
        options = {"on_error": rng.choice(["fail", "quarantine"])}
        options |= rng.choice(_OPTIONS) if parser == "csv" and rng.random() < 0.3 else {}
        return read(schema, {f"input.{parser}": text}, **options)


def is_refused(parser, case):
    """Raises what the parser, or the engine behind it, should not."""
    rng = Random(case)
    try:
        reading = _read_segments(rng) if parser == "commitlog" else _read_text(parser, case, rng)
        for name in reading.staged:
            reading.state(name)
    except InputError:
        return True
    return bool(reading.rejects)


def main(parser, seconds="600"):
    """Runs for so many seconds of processor time."""
    logging.disable()
    refused, failures, slowest = 0, {}, 0
    for case in itertools.count():
        if (started := time.process_time()) > int(seconds):
            break
        try:
            refused += is_refused(parser, case)
        except Exception as error:
            # A stage wraps whatever it did not expect, so faults are told apart by where they began.
            frames = traceback.extract_tb((error.__cause__ or error).__traceback__)
            if failures.setdefault(tuple(frame[:2] for frame in frames[-6:]), case) == case:
                print(f"case {case}: {traceback.format_exc(-3)}", flush=True)
        slowest = max(slowest, time.process_time() - started)
    print(f"{parser}: {case:,} cases, {refused:,} refused, {len(failures)} crashes, slowest {slowest:.2f} s")
    return bool(failures) or slowest > LONGEST_SECONDS


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
