"""A consumer of change events, written from the documented format. It shares no code with cdclog."""

import json
import math
from decimal import Decimal


def parse(text):
    return json.loads(text, parse_float=Decimal)


def from_lines(text):
    """(key, value) pairs as Kafka would hold them: the key is its exact text, and a tombstone is None."""
    for line in text.split("\n")[:-1]:
        yield line[line.index(',"key":') + 7 : _end_of_key(line)], parse(line)["value"]


def _end_of_key(line):
    return json.JSONDecoder().raw_decode(line, line.index(',"key":') + 7)[1]


def compacted(messages):
    """What compaction leaves: each key's last row."""
    last = dict(messages)
    assert all(value["after"] for value in last.values() if value), "a delete has no tombstone"
    return {key: value["after"] for key, value in last.items() if value}


def retracting(messages):
    """The rows of a consumer such as Flink, which ignores keys: it removes `before`, and adds `after`."""
    rows = []
    for value in (value for _, value in messages if value):
        images = value["before"] is not None, value["after"] is not None
        assert images == {"u": (True, True), "d": (True, False)}.get(value["op"], (False, True)), value
        if value["before"]:
            rows.remove(_without_nulls(value["before"]))
        if value["after"]:
            rows.append(_without_nulls(value["after"]))
    return rows


def _without_nulls(row):
    """A column that an earlier event lacked reads as null."""
    return {name: value for name, value in row.items() if value is not None}


def assert_in_sequence(messages):
    last = {}
    for key, value in messages:
        if value:
            assert value["source"]["sequence"] > last.get(key, ""), key
            last[key] = value["source"]["sequence"]


def connect_data(message):
    """What Connect's JSON converter makes of a key or a value, with Debezium's JSON strings parsed."""
    assert list(message) == ["schema", "payload"]
    return _converted(message["schema"], message["payload"])


def _converted(schema, value):
    if value is None:
        assert schema["optional"], schema
        return None
    match schema["type"]:
        case "struct":
            fields = {field["field"]: field for field in schema["fields"]}
            assert set(value) <= set(fields)
            return {name: _converted(field, value.get(name)) for name, field in fields.items()}
        case "array":
            return [_converted(schema["items"], item) for item in value]
        case "float" | "double":
            assert type(value) in (int, Decimal) or value == "NaN"
            return {math.inf: "Infinity", -math.inf: "-Infinity"}.get(float(value), value)
        case "string" | "bytes":
            assert type(value) is str
            return parse(value) if schema.get("name") == "io.debezium.data.Json" else value
        case "boolean":
            assert type(value) is bool
        case integer:
            assert type(value) is int
            assert value.bit_length() <= int(integer.removeprefix("int"))
    return value


def folded(messages, partition_key, clustering_key=(), statics=()):
    """The rows of SELECT *, in no order: a static row's cells join its partition's other rows."""
    partitions = {}
    for row in compacted(messages).values():
        partitions.setdefault(repr([row[name] for name in partition_key]), []).append(row)
    rows = []
    for own in partitions.values():
        static = [row for row in own if clustering_key and row[clustering_key[0]] is None]
        cells = {name: row[name] for row in static for name in statics}
        rows += [row | cells for row in own if row not in static] or static
    return rows


def in_any_order(rows):
    return sorted(json.dumps(row, sort_keys=True, default=str) for row in rows)


def brief(messages, *columns):
    """(op, write time, before, after) with the named columns, or None for a tombstone."""

    def image(row):
        return row and tuple(row[name] for name in columns)

    return [v and (v["op"], v["source"]["ts_us"], image(v["before"]), image(v["after"])) for _, v in messages]
