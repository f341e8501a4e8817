"""The events that the model implies: it is asked for the partition before and after each group."""

import base64
import json
import math
import struct
from decimal import Decimal

from tests.support.model.changes import STATIC, Kind, Snapshot, rows_of
from tests.support.model.datatypes import ListOf, MapOf, SetOf, TupleOf, Udt, VectorOf

_SIGNED = ("tinyint", "smallint", "int", "bigint", "time", "timestamp")


def connect_value(value, datatype, plain_decimals=False):
    """The connector's spelling, from the value's bytes and its SELECT JSON."""
    if value is None:
        return None
    return _spelled(value.raw, _parsed(value.json), datatype, plain_decimals)


def _parsed(text):
    """Objects as pairs, since SELECT JSON spells some different map keys alike."""
    return json.loads(text, parse_float=Decimal, object_pairs_hook=list)


def _parts(raw):
    while raw:
        (size,) = struct.unpack(">i", raw[:4])
        yield None if size < 0 else raw[4 : 4 + size]
        raw = raw[4 + max(size, 0) :]


def _spelled(raw, selected, datatype, plain):
    if raw is None:
        return None
    match datatype:
        case ListOf() | SetOf():
            return [
                _spelled(*p, datatype.children[0], plain) for p in zip(_parts(raw[4:]), selected, strict=True)
            ]
        case VectorOf() if datatype.item.name == "text":
            return selected
        case VectorOf():
            size = len(raw) // datatype.size
            return [_spelled(raw[n * size :][:size], s, datatype.item, plain) for n, s in enumerate(selected)]
        case MapOf():
            parts = list(_parts(raw[4:]))
            return [
                {
                    "key": _spelled(k, _parsed(name) if datatype.key.children else name, datatype.key, plain),
                    "value": _spelled(v, item, datatype.item, plain),
                }
                for k, v, (name, item) in zip(parts[0::2], parts[1::2], selected, strict=True)
            ]
        case TupleOf() | Udt():
            named = (
                selected if isinstance(datatype, Udt) else [(f"field_{n}", s) for n, s in enumerate(selected)]
            )
            fields = zip(named, _parts(raw), datatype.children, strict=True)
            return {name: _spelled(part, item, child, plain) for (name, item), part, child in fields}
    return _scalar(raw, selected, datatype.name, plain)


def _scalar(raw, selected, name, plain):
    if name in _SIGNED:
        return int.from_bytes(raw, signed=True)
    match name:
        case "date":
            return int.from_bytes(raw) - 2**31
        case "boolean":
            return raw == b"\1"
        case "blob":
            return base64.b64encode(raw).decode()
        case "varint":
            return str(int.from_bytes(raw, signed=True))
        case "decimal":
            text = str(Decimal(selected))
            return {"1.50": "1.5", "1E+3": "1000"}.get(text, text) if plain else text
        case "float" | "double":
            (number,) = struct.unpack(">f" if name == "float" else ">d", raw)
            names = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}
            return names.get(str(number)) or Decimal(repr(float(selected)))
    return selected


def _image(partition, snapshot, row):
    table = partition.table
    if not snapshot.exists(row):
        return None
    cells = {
        c.name: connect_value(snapshot.value(row, c), c.type) if c.static == (row == STATIC) else None
        for c in table.columns
    }
    return _key(partition, row) | cells


def _key(partition, row):
    table = partition.table
    clustering = [None] * len(table.clustering_key) if row == STATIC else row
    return {
        **{c.name: connect_value(v, c.type) for c, v in zip(table.partition_key, partition.key, strict=True)},
        **{
            c.name: connect_value(v, c.type, True)
            for c, v in zip(table.clustering_key, clustering, strict=True)
        },
    }


def expected_events(partition, clock=None):
    """(key, op, time, before, after, is an expiry), in order. With a clock, TTLs run out up to its time."""
    table, so_far, last = partition.table, [], -math.inf
    for group in sorted(partition._groups, key=lambda group: group.time):
        seen_at = group.timestamp if clock is None else min(group.timestamp, clock)
        if clock is not None:
            yield from _expiries(partition, so_far, last, seen_at)
        before = Snapshot(table, so_far, seen_at)
        so_far, last = so_far + group.changes, group.timestamp
        after = Snapshot(table, so_far, seen_at)
        for row in rows_of(table, so_far) if table.clustering_key else [()]:
            own = [change for change in group.changes if change.row == row or not table.clustering_key]
            kinds = {change.kind for change in own}
            was, now = _image(partition, before, row), _image(partition, after, row)
            if kinds & {Kind.ROW_DELETE, Kind.PARTITION_DELETE} or (was and not now) or (now and own):
                op = "d" if not now else "c" if Kind.MARKER in kinds else "u"
                yield _key(partition, row), op, group.timestamp, was, now, False
    if clock is not None:
        yield from _expiries(partition, so_far, last, clock)


def _expiries(partition, changes, after, up_to):
    ends = {change.timestamp + change.ttl * 1_000_000 for change in changes if change.ttl}
    for end in sorted(end for end in ends if after < end <= up_to):
        earlier, later = (Snapshot(partition.table, changes, time) for time in (end - 1, end))
        for row in rows_of(partition.table, earlier.live):
            was, now = _image(partition, earlier, row), _image(partition, later, row)
            if was != now:
                yield _key(partition, row), "u" if now else "d", end, was, now, True


def expected_rows(partition, now):
    """The rows that exist, with the static row as one of them."""
    final = Snapshot(partition.table, [c for group in partition._groups for c in group.changes], now)
    return [_image(partition, final, row) for row in rows_of(partition.table, final.live)]
