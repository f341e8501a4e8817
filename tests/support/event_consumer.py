"""A consumer of change events, written from the documented format. It shares no code with cdclog."""

import json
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
