"""Generations from a topology and from a cluster's exports."""

import struct

import numpy as np
import pytest

import cdclog
from cdclog import InputError
from cdclog.config import Settings
from cdclog.pipeline.simulate import read_script
from cdclog.times import BEGINNING, to_micros
from cdclog.warehouse import Warehouse
from tests.support.generation_exports import KEY_0, LATER, OF_KEY_0, WHEN, WRAPPING, cqlsh, dsbulk, ring
from tests.support.local_site import LocalSite, without_jvm
from tests.support.scripts import START, command

SCHEMA = read_script("CREATE TABLE a.t (k int PRIMARY KEY);", START).schema
TABLE = SCHEMA.tables["a.t"]

TABLETS = ["ffffffffffffffff50e84c99d4000001", "7fffffffffffffff55ebbda510000001"]


@pytest.fixture
def warehouse(tmp_path):
    with Warehouse(Settings(warehouse=tmp_path / "warehouse"), create=True) as opened:
        yield opened


def load(warehouse, texts):
    files = [warehouse.root.parent / f"export-{n}" for n in range(len(texts))]
    for file, text in zip(files, texts, strict=True):
        file.write_text(text)
    return cdclog.import_generations(files, warehouse=warehouse.root)


def stream_of(warehouse, token, at=WHEN):
    intervals = warehouse.state.timeline(TABLE, warehouse.state.published())
    streams = warehouse.state.streams(next(i.generation for i in intervals if to_micros(at) < i.end))
    return streams.sorted_ids[streams.locate(np.array([token]))[0]].as_py().hex()


@pytest.fixture
def published(warehouse):
    """Two writes, at 100 and 200."""
    deletes = "".join(f"DELETE FROM a.t USING TIMESTAMP {at} WHERE k = 0;" for at in (100, 200))
    with without_jvm():
        LocalSite(warehouse.root).publish(
            "CREATE TABLE a.t (k int PRIMARY KEY) WITH cdc = {'enabled': true};" + deletes
        )
        yield


@pytest.mark.parametrize(
    "texts",
    [cqlsh(ring()), cqlsh(ring()[::-1], header=True), dsbulk(ring(), False), dsbulk(ring(), True)],
    ids=["cqlsh", "cqlsh with header", "dsbulk csv", "dsbulk json"],
)
def test_keys_get_the_documented_stream_ids(warehouse, texts):
    [added] = load(warehouse, texts)
    assert (added.start, added.streams) == (to_micros(WHEN), 92 * 3)
    assert stream_of(warehouse, KEY_0) == stream_of(warehouse, KEY_0, at=0) == OF_KEY_0
    tokens = (2**63 - 1, -(2**63) + 1, -9221870836978985642)
    assert [stream_of(warehouse, token) for token in tokens] == WRAPPING
    assert load(warehouse, texts) == []


def test_a_shard_without_a_token_in_its_range_does_not_take_anothers_place(warehouse):
    # The second range is ten tokens wide, all of shard 0; its other two streams carry the range's end.
    wide = [struct.pack(">qQ", token, 1).hex() for token in (11, 2**52 // 3 + 1, 2**53 // 3 + 1)]
    narrow = [struct.pack(">qQ", token, n << 26 | 17).hex() for n, token in enumerate((10, 10, 1))]
    load(warehouse, cqlsh([(0, wide), (10, narrow)]))
    assert stream_of(warehouse, 5) == stream_of(warehouse, 10) == narrow[2]


def test_tablet_sets_come_from_current_streams_and_need_no_table_yet(warehouse):
    merged = "7fffffffffffffff0000000004000001"
    rows = (
        [(WHEN, 0, id_) for id_ in TABLETS]
        + [(LATER, 1, id_) for id_ in TABLETS]
        + [(LATER, s, merged) for s in (0, 2)]
    )
    load(
        warehouse,
        [f"a,t,{WHEN}\na,t,{LATER}\n", "".join(f"a,t,{at},{state},0x{id_}\n" for at, state, id_ in rows)],
    )
    assert stream_of(warehouse, KEY_0, at=0) == stream_of(warehouse, KEY_0) == TABLETS[0]
    assert stream_of(warehouse, 0) == TABLETS[1]
    assert stream_of(warehouse, KEY_0, at=LATER) == merged


@pytest.mark.parametrize(
    ("texts", "reason"),
    [
        (cqlsh(ring())[1:], "no row of cdc_generation_timestamps announces it"),
        (cqlsh(ring())[:1], "give its streams too"),
        (cqlsh(ring()[:40] + ring()[41:]), "a range is missing"),
        (cqlsh(ring()[:40]), "ranges after .* are missing"),
        ([f"a,t,{WHEN},0,0x{TABLETS[0]}\n"], "no current stream covers the tokens after -1"),
        ([f"\na,t,{WHEN},0,0xabc\n"], "export-0:2: '0xabc' is not a stream id"),
        (["a,t,soon\n"], "export-0:1: 'soon' is not a timestamp"),
        (['{"time": 1,\n"key": 2}\n{"oops'], "export-0:3: the JSON is broken"),
        ([""], "no generation"),
    ],
)
def test_an_incomplete_export_is_refused_with_the_reason(warehouse, texts, reason):
    before = warehouse.state.generations()
    with pytest.raises(InputError, match=reason):
        load(warehouse, texts)
    assert warehouse.state.generations() == before


@pytest.mark.parametrize(
    ("texts", "named"),
    [
        ([*cqlsh(ring()), "timestamps,2025-01-01 00:00:00+0000,\n"], "generation that starts at 2025-01-01"),
        ([*cqlsh(ring()), f"timestamps,{LATER},\n"], "generation that starts at 2026-03-02"),
        (
            [f"a,t,{WHEN}\na,u,{WHEN}\n", "".join(f"a,t,{WHEN},0,0x{id_}\n" for id_ in TABLETS)],
            "stream set of a.u that starts at 2026-03-01",
        ),
    ],
    ids=["oldest", "newest", "tablets"],
)
def test_a_generation_without_streams_is_left_out_with_a_warning(tmp_path, texts, named):
    (export := tmp_path / "export.csv").write_text("".join(texts))
    code, _, err = command("generations", "import", export, "--warehouse", tmp_path / "w")
    assert (code, named in err, "has no streams" in err) == (0, True, True)
    found = cdclog.list_generations(warehouse=tmp_path / "w")
    assert [g.start for g in found if g.origin == "imported"] == [to_micros(WHEN)]


@pytest.mark.parametrize("topology", [["--nodes", 4], ["--table", "a.t", "--tablets", 4]])
def test_a_generation_may_not_move_published_rows(warehouse, published, topology):
    add = ("generations", "add", *topology, "--warehouse", warehouse.root, "--start")
    code, _, err = command(*add, 200)
    assert code == 2
    assert "would move rows of a.t" in err
    assert command(*add, 201)[0] == 0
    assert [i.begin for i in warehouse.state.timeline(TABLE, warehouse.state.published())] == [BEGINNING, 201]


def test_the_default_generation_stays_under_rows_that_it_holds(warehouse, published):
    load(warehouse, cqlsh(ring()))
    assert [generation.origin for generation in warehouse.state.generations()] == ["default", "imported"]


def test_two_different_generations_cannot_share_a_start(warehouse):
    cdclog.add_generation(500, nodes=4, warehouse=warehouse.root)
    with pytest.raises(InputError, match="already starts"):
        cdclog.add_generation(500, nodes=5, warehouse=warehouse.root)


def test_a_hundred_thousand_streams(warehouse):
    generation = cdclog.add_generation(1, nodes=25, vnodes=250, shards=16, warehouse=warehouse.root)
    streams = warehouse.state.streams(generation)
    own_tokens = np.array([struct.unpack(">q8x", id_)[0] for id_ in streams.sorted_ids.to_pylist()])
    assert generation.streams == 100_000
    # A shard with no token in a range borrows the range's end.
    owners = np.flatnonzero(~np.isin(own_tokens, np.frombuffer(streams.range_ends, ">i8")))
    assert len(owners) > 40_000
    assert (streams.locate(own_tokens[owners]) == owners).all()
