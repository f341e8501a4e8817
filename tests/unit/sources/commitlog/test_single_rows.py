"""Decoding single rows all at once gives what decoding them one by one does, or leaves them to that."""

import random

import pytest

from cdclog.pipeline.simulate import read_script
from cdclog.sources.commitlog import single_rows
from cdclog.sources.commitlog.decoder import Decoder
from cdclog.sources.commitlog.tables import Tables
from tests.support.live.commitlog.parts import listed
from tests.support.scripts import START
from tests.support.segments import Cell, End, Row, Start, Table

PLAIN = {"b": "text", "a": "int", "ab": "bigint", '"É"': "blob", "f": "frozen<list<int>>", "back": "int"}
COLUMNS = PLAIN | {"s": "set<int>", '"' + "long" * 40 + '"': "int"}
KEYS = {
    "no clustering": ({"p": "int"}, {}),
    "composite": ({"p": "int", "q": "text"}, {"c": "text", "d": "int"}),
    "two blocks": ({"p": "text"}, {f"c{n}": "int" for n in range(33)}),
}


@pytest.fixture(params=KEYS)
def table(request):
    key, clustering = KEYS[request.param]
    return Table("ks.t", key, clustering, COLUMNS, {"n": "int"} if clustering else {})


def tables_of(table):
    dropped = f"ALTER TABLE ks.t DROP back USING TIMESTAMP {START}; ALTER TABLE ks.t ADD back int;"
    return Tables(read_script(table.cql + dropped, START).schema)


def value(rng, type_):
    text = "é" * rng.choice([1, 3, 63, 64, 200])
    return {"text": text, "blob": text.encode(), "frozen<list<int>>": [1, 2]}.get(type_, rng.randrange(999))


def key(rng, columns):
    return tuple(value(rng, type_) for type_ in columns.values())


def single_row(rng, table):
    def time():
        return rng.choice([START, START + 1, START - rng.getrandbits(rng.randrange(1, 60)), -5])

    def cell(type_):
        own = rng.choice([None, b"", value(rng, type_), value(rng, type_)])
        return rng.choice([own, own, Cell(own, time(), rng.choice([0, 7, 10**6]), rng.getrandbits(31))])

    cells = {name: cell(PLAIN[name]) for name in rng.sample(list(PLAIN), rng.randrange(len(PLAIN)))}
    is_insert, ttl = not cells or rng.random() < 0.5, rng.choice([0, 0, 60, 10**7])
    return table.write(key(rng, table.key), Row(key(rng, table.clustering), cells, time(), is_insert, ttl))


def others(rng, table):
    own, at, [*_, long] = key(rng, table.key), key(rng, table.clustering), COLUMNS
    row = Row(at, {"a": 1}, START + 1)
    yield table.write(own, deletion=START)
    yield table.write(own, row, deletion=START)
    yield table.write(own, row, unused=["b"])
    yield table.write(own, Row(at, deletion=START))
    yield table.write(own, Row(at, {"a": 1, "s": {2}}, START))
    yield table.write(own, Row(at, {long: 1}, START))
    if at:
        yield table.write(own, row, Row(key(rng, table.clustering), {"a": 2}, START))
        yield table.write(own, row, static=Row(cells={"n": 1}, at=START))
        yield table.write(own, Row((b"", *at[1:]), {"a": 1}, START))
        yield table.write(own, Start((), START), End(at, START))


def decoded(tables, mutations):
    found = (decoder := Decoder(tables)).decode(dict(enumerate(mutations)))
    parts = [part for own in found for part in listed(own) if part.offset not in decoder.errors]
    return sorted(parts, key=lambda part: part.offset), decoder.errors


def one_by_one(tables, mutations):
    """The number of updates is written in two bytes, which only that way reads."""
    return decoded(tables, [b"\x80" + own for own in mutations])


def test_it_takes_single_rows_and_leaves_the_rest(table):
    rng, tables = random.Random(1), tables_of(table)
    mutations = [*(rest := list(others(rng, table))), *(single_row(rng, table) for _ in range(300))]
    _, left = single_rows.decode(tables.formats[table.id.bytes], dict(enumerate(mutations)))
    assert left == list(range(len(rest)))

    parts, errors = decoded(tables, mutations)
    assert (parts, errors) == (one_by_one(tables, mutations)[0], {})
    assert len(parts) > 600


def test_damaged_mutations_fare_the_same_either_way(table):
    rng, tables, mutations = random.Random(2), tables_of(table), []
    for _ in range(2000):
        data = bytearray(single_row(rng, table))
        at = rng.randrange(17, len(data))
        data[at : at + rng.choice([0, 1, 1, 1, 999])] = rng.choice(
            [b"", b"\xff" * 9, rng.randbytes(1), bytes([data[at] ^ 1 << rng.randrange(8)])]
        )
        mutations.append(bytes(data))
    parts, errors = decoded(tables, mutations)
    assert (parts, errors) == one_by_one(tables, mutations)
    assert 200 < len(errors) < 1800
