"""Tokens and stream ids, against the Cassandra driver and ScyllaDB's documented values."""

import struct

import numpy as np
import pyarrow as pa
import pytest
from cassandra.metadata import Murmur3Token
from hypothesis import given
from hypothesis import strategies as st

from cdclog import InputError
from cdclog.engine.ring.streams import tablet_streams, vnode_streams
from cdclog.engine.ring.tokens import tokens
from cdclog.pipeline.simulate import read_script
from tests.support.scripts import START, seeded


@seeded(200)
@given(st.lists(st.binary(max_size=100), min_size=1, max_size=20), st.integers(0, 3))
def test_tokens_equal_the_drivers(keys, skipped):
    column = pa.array([b"padding"] * skipped + keys).slice(skipped)
    assert tokens(column).tolist() == [Murmur3Token.hash_fn(key) for key in keys]


@pytest.mark.parametrize(
    ("types", "values", "token"),
    [
        (["int"], "0", -3485513579396041028),
        (["int"], "-1", 7297452126230313552),
        (["bigint"], "-1234567890123", 6062831951407966898),
        (["text"], "'zażółć gęślą jaźń'", 6350493467177590390),
        (["uuid"], "123e4567-e89b-42d3-a456-426614174000", 5526382331501224824),
        (["blob"], "0x80ff00fe", -7708399760254618552),
        (["int", "int"], "1, 11", 8088644489627462037),
        (["text", "bigint"], "'é', -1", 5169613662799995550),
    ],
)
def test_known_tokens(types, values, token):
    names = ", ".join(f"k{n}" for n in range(len(types)))
    columns = ", ".join(f"k{n} {type_}" for n, type_ in enumerate(types))
    cql = (
        f"CREATE TABLE a.b ({columns}, PRIMARY KEY (({names}))); INSERT INTO a.b ({names}) VALUES ({values});"
    )
    assert read_script(cql, START).writes["a.b"]["token"].to_pylist() == [token]


def shard(token, shards):
    return (((token + 2**63) << 12) % 2**64 * shards) >> 64


def ids_for(streams, some_tokens):
    return streams.sorted_ids.take(streams.locate(np.array(some_tokens))).to_pylist()


@seeded(25)
@given(
    st.integers(1, 4),
    st.integers(1, 8),
    st.integers(1, 7),
    st.lists(st.integers(-(2**63) + 1, 2**63 - 1), min_size=1),
)
def test_a_token_goes_to_its_vnode_and_shard(nodes, vnodes, shards, some_tokens):
    streams = vnode_streams(5, nodes, vnodes, shards)
    ends = np.frombuffer(streams.range_ends, ">i8").tolist()
    some_tokens = [*some_tokens, ends[0], ends[-1], ends[-1] + 1]
    assert len(set(streams.sorted_ids.to_pylist())) == nodes * vnodes * shards
    for token, id_ in zip(some_tokens, ids_for(streams, some_tokens), strict=True):
        own_token, rest = struct.unpack(">qQ", id_)
        vnode = next((n for n, end in enumerate(ends) if end >= token), 0)
        assert (rest & 15, rest >> 4 & (2**22 - 1)) == (1, vnode)
        assert shard(own_token, shards) == shard(token, shards)
        is_first_of_shard = shard(own_token - 1, shards) != shard(own_token, shards)
        assert is_first_of_shard or own_token in (ends[vnode - 1] + 1, -(2**63) + 1)


def test_a_joining_node_splits_ranges_and_moves_no_boundary():
    three, four = (set(np.frombuffer(vnode_streams(1, n, 16, 2).range_ends, ">i8")) for n in (3, 4))
    assert three < four
    assert len(four - three) == 16


def test_a_tablet_stream_carries_its_last_token():
    ids = ids_for(tablet_streams(1, "a.b", 2), [-3485513579396041028, -1, 0])
    assert [id_[:8].hex() for id_ in ids] == ["ffffffffffffffff", "ffffffffffffffff", "7fffffffffffffff"]
    assert {int.from_bytes(id_) % 2**26 for id_ in ids} == {1}


@pytest.mark.parametrize("sizes", [(0, 1, 1), (1, 1, -2), (10**6, 256, 8)])
def test_an_impossible_topology_is_refused(sizes):
    with pytest.raises(InputError):
        vnode_streams(1, *sizes)
