"""Seeded writes, and the files that hold them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from cdclog.engine.columnar import arrays, uuids

START = 1_772_000_000_000_000
MICROS_APART = 1000
WRITES_PER_PARTITION, ROWS_PER_PARTITION, SHARE_SET = 20, 5, 0.6
BUSY_PARTITIONS, WIDE_PARTITIONS = 5000, 50
COLUMNS = {"a": "int", "b": "int", "c": "bigint", "d": "double", "e": "text", "f": "text"}
COLLECTIONS = {"tags": "set<text>", "scores": "map<text, int>", "events": "list<int>"}
TIME, OPERATION = "cdc$writetime", "cdc$operation"

_CHUNK = 250_000
_STREAMS = 768

Text: TypeAlias = pa.Array | str


def schema(table: str = "t", columns: dict[str, str] = COLUMNS) -> str:
    declared = ", ".join(f"{name} {type_}" for name, type_ in columns.items())
    return (
        f"CREATE TABLE bench.{table} (pk bigint, ck int, {declared}, PRIMARY KEY (pk, ck))\n"
        "  WITH cdc = {'enabled': true, 'preimage': 'full', 'postimage': true};\n"
    )


def updates(count: int, first: int = 0, partitions: int = 0, late: float = 0) -> Iterator[pa.RecordBatch]:
    """Updates to random rows, in time order from the `first`-th. A share lie `late`, anywhere before it."""
    partitions = partitions or max(1, count // WRITES_PER_PARTITION)
    for done in range(0, count, _CHUNK):
        size, rng = min(_CHUNK, count - done), np.random.default_rng([first, done])
        time = START + MICROS_APART * (first + done + np.arange(size))
        if late:
            time = np.where(
                rng.random(size) < late, START + rng.integers(0, MICROS_APART * first, size) | 1, time
            )
        values = {
            "a": rng.integers(0, 1000, size, np.int32),
            "b": rng.integers(0, 10**9, size, np.int32),
            "c": rng.integers(0, 10**12, size),
            "d": rng.integers(0, 10**6, size) / 100,
            "e": _joined("status-", _text(rng.integers(0, 20, size))),
            "f": _joined("user-", _text(rng.integers(0, 10**7, size)), "@example.com"),
        }
        is_set = rng.random((len(values), size)) < SHARE_SET
        is_set[0] |= ~is_set.any(axis=0)
        yield pa.record_batch(
            {
                "pk": rng.integers(0, partitions, size),
                "ck": rng.integers(0, ROWS_PER_PARTITION, size, np.int32),
                **{n: pc.if_else(own, v, None) for (n, v), own in zip(values.items(), is_set, strict=True)},
                TIME: time,
                OPERATION: np.ones(size, np.int32),
            }
        )


def busy_updates(count: int, first: int = 0, late: float = 0) -> Iterator[pa.RecordBatch]:
    """Always to the same partitions, however long their history. A share are a minute `late`."""
    for batch in updates(count, first, BUSY_PARTITIONS):
        yield _with(batch, **{TIME: _some_late(np.asarray(batch[TIME]), late, first)})


def live_updates(rate: int, second: int, began: int) -> Iterator[pa.RecordBatch]:
    """Those of the second before this one, dated by the clock. One in a hundred is a minute late."""
    for batch in updates(rate, rate * second, BUSY_PARTITIONS):
        time = began + (second - 1) * 10**6 + np.arange(rate) * 10**6 // rate
        yield _with(batch, **{TIME: _some_late(time, 0.01, second)})


def _some_late(time: arrays.Ints, share: float, seed: int) -> arrays.Ints:
    return time - (np.random.default_rng(seed).random(len(time)) < share) * (60 * 10**6 - 1)


def new_rows(count: int, first: int = 0) -> Iterator[pa.RecordBatch]:
    """Each write adds a row to one of a few partitions, as a time series does."""
    for batch in updates(count, first):
        number = (np.asarray(batch[TIME]) - START) // MICROS_APART
        yield _with(batch, pk=number % WIDE_PARTITIONS, ck=(number // WIDE_PARTITIONS).astype(np.int32))


def in_one_partition(count: int, range_deletes: int) -> Iterator[pa.RecordBatch]:
    """As many rows as `updates` has, and deletes of ten rows each."""
    rows = max(1, count * ROWS_PER_PARTITION // WRITES_PER_PARTITION)
    for number, batch in enumerate(updates(count, partitions=1)):
        rng = np.random.default_rng(number)
        yield _with(batch, ck=rng.integers(0, rows, len(batch), np.int32))
        bounds = batch.take(np.repeat(rng.choice(len(batch), range_deletes * len(batch) // count, False), 2))
        is_end = np.arange(len(bounds), dtype=np.int32) % 2
        yield _with(
            bounds,
            **{name: pa.nulls(len(bounds), bounds[name].type) for name in COLUMNS},
            **{TIME: pc.add(bounds[TIME], 1), OPERATION: 5 + 3 * is_end},
            ck=np.repeat(rng.integers(0, rows, len(bounds) // 2, np.int32), 2) + 10 * is_end,
        )


def as_delta_log(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """From a cluster whose generation is not imported, which is the slower case."""
    streams = arrays.binary(np.random.default_rng(0).integers(0, 256, (_STREAMS, 16), np.uint8))
    for number, batch in enumerate(batches):
        size, bits = len(batch), np.random.default_rng(number).integers(-(2**63), -(2**62), len(batch))
        header = {
            "cdc$stream_id": streams.take(np.asarray(batch["pk"]) % _STREAMS),
            "cdc$time": uuids.timeuuids(np.asarray(batch[TIME]), bits),
            "cdc$batch_seq_no": np.zeros(size, np.int32),
            "cdc$end_of_batch": np.ones(size, bool),
            "cdc$ttl": pa.nulls(size, pa.int64()),
        }
        flags = {f"cdc$deleted_{name}": pa.nulls(size, pa.bool_()) for name in COLUMNS}
        yield _with(batch.drop_columns(TIME), **header, **flags)


def as_cql(batches: Iterable[pa.RecordBatch], table: str = "t") -> Iterator[pa.Array]:
    """Each set of columns is a shape of its own, so there are 63."""
    for batch in batches:
        using = _joined(f"UPDATE bench.{table} USING TIMESTAMP ", _text(batch[TIME]))
        yield _joined(using, " SET ", _listed(*_assignments(batch)), _where(batch), ";\n")


def as_statement_records(batches: Iterable[pa.RecordBatch], table: str = "t") -> Iterator[pa.Array]:
    """The writes of `as_cql`, as JSON Lines with bound values."""
    for batch in batches:
        markers = (pc.if_else(batch[name].is_valid(), f"{name} = ?", None) for name in COLUMNS)
        cql = _joined(f"UPDATE bench.{table} SET ", _listed(*markers), " WHERE pk = ? AND ck = ?")
        values = _listed(*(_literal(batch[name], '"') for name in (*COLUMNS, "pk", "ck")))
        yield _joined(
            '{"cql": "', cql, '", "values": [', values, '], "timestamp": ', _text(batch[TIME]), "}\n"
        )


def small_run(number: int) -> Iterator[pa.Array]:
    return as_cql(updates(1000, first=1000 * number, partitions=10_000))


def as_mixed_cql(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Array]:
    """Half change a collection, a fifth have a TTL, a tenth are in batches of four, and 5% are deletes."""
    for number, batch in enumerate(batches):
        yield _mixed(batch, np.random.default_rng(number))


def _mixed(batch: pa.RecordBatch, rng: np.random.Generator) -> pa.Array:
    size = len(batch)

    def one_of(*options: Text) -> pa.Array:
        return pc.choose(rng.integers(0, len(options), size), *options)

    def sometimes(share: float, text: Text, otherwise: Text | None) -> pa.Array:
        return pc.if_else(rng.random(size) < share, text, otherwise)

    tag, other = (_joined(f"'{prefix}", _text(rng.integers(0, 8, size)), "'") for prefix in "tu")
    number, ck = _text(rng.integers(0, 1000, size)), _text(batch["ck"])
    edit = one_of(
        _joined("tags = tags + {", tag, ", ", other, "}"),
        _joined("tags = tags - {", tag, "}"),
        _joined("tags = {", tag, "}"),
        _joined("scores[", tag, "] = ", number),
        _joined("events = events + [", number, "]"),
    )
    using = _joined(" USING TIMESTAMP ", _text(batch[TIME]))
    update = _joined(
        *("UPDATE bench.t", using, sometimes(0.2, " AND TTL 600", ""), " SET "),
        *(_listed(*_assignments(batch), sometimes(0.5, edit, None)), _where(batch)),
    )
    source = _joined("FROM bench.t", using)
    partition = _joined("DELETE ", source, " WHERE pk = ", _text(batch["pk"]))
    delete = one_of(
        *(_joined(f"DELETE {target}", source, _where(batch)) for target in ("", "e, tags ", "scores['t0'] ")),
        _joined(partition, " AND ck >= ", ck, " AND ck < ", _text(pc.add(batch["ck"], 2))),
        partition,
    )
    place, is_in_batch = np.arange(size) % 4, np.repeat(rng.random(size // 4 + 1) < 0.1, 4)[:size]
    is_in_batch[size - size % 4 :] = False
    opening = pc.if_else(is_in_batch & (place == 0), "BEGIN BATCH\n", "")
    closing = pc.if_else(is_in_batch & (place == 3), "APPLY BATCH;\n", "")
    return _joined(opening, sometimes(0.05, delete, update), ";\n", closing)


def write_parquet(batches: Iterable[pa.RecordBatch], folder: Path) -> Path:
    folder.mkdir(parents=True)
    for number, batch in enumerate(batches):
        pq.write_table(pa.Table.from_batches([batch]), folder / f"{number}.parquet")
    return folder


def write_text(lines: Iterable[pa.Array], file: Path, most_bytes: int | None = None) -> Path:
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("wb") as out:
        for some in lines:
            out.write(arrays.raw_bytes(some)[1].tobytes())
            if most_bytes and out.tell() >= most_bytes:
                break
    return file


def _with(batch: pa.RecordBatch, **columns: object) -> pa.RecordBatch:
    return pa.record_batch(dict(zip(batch.schema.names, batch.columns, strict=True)) | columns)


def _text(values: object) -> pa.Array:
    return pa.array(values).cast(pa.string())


def _joined(*parts: Text) -> pa.Array:
    return pc.binary_join_element_wise(*parts, "")


def _listed(*parts: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(*parts, ", ", null_handling="skip")


def _assignments(batch: pa.RecordBatch) -> Iterator[pa.Array]:
    return (_joined(f"{name} = ", _literal(batch[name], "'")) for name in COLUMNS)


def _literal(values: pa.Array, quote: str) -> pa.Array:
    return _joined(quote, values, quote) if pa.types.is_string(values.type) else _text(values)


def _where(batch: pa.RecordBatch) -> pa.Array:
    return _joined(" WHERE pk = ", _text(batch["pk"]), " AND ck = ", _text(batch["ck"]))
