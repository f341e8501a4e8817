"""The whole output of DESCRIBE SCHEMA works as a schema file."""

import pytest

from cdclog.cql.parser.statements import parse
from cdclog.cql.parser.token_stream import TokenStream
from cdclog.cql.schema import evolution
from cdclog.cql.schema.model import CdcOptions, Schema
from cdclog.cql.schema.ordering import in_dependency_order
from tests.support.described_schemas import SCYLLA
from tests.support.reading import read
from tests.support.scripts import project

OLDER_SCYLLA = """
CREATE TABLE ks.t (pk int, ck int, v int, PRIMARY KEY (pk, ck))
    WITH default_time_to_live = 60 AND cdc = {'enabled': 'true'};
CREATE TABLE ks.t_scylla_cdc_log ("cdc$stream_id" blob, "cdc$time" timeuuid, "cdc$batch_seq_no" int,
    "cdc$deleted_v" boolean, pk int, ck int, v int,
    PRIMARY KEY ("cdc$stream_id", "cdc$time", "cdc$batch_seq_no"));
"""
CASSANDRA = """
CREATE KEYSPACE ks WITH replication = {'class': 'SimpleStrategy', 'replication_factor': '1'}
  AND durable_writes = true;

CREATE FUNCTION ks.one() CALLED ON NULL INPUT RETURNS int LANGUAGE java AS $$return 1;$$;

/*
Warning: Table ks.old omitted because it has constructs not compatible with CQL (it's from Thrift);
*/
CREATE TABLE ks.t (
    pk int,
    ck int,
    secret text MASKED WITH system.mask_inner(1, null),
    shared text static MASKED WITH DEFAULT,
    v int,
    PRIMARY KEY (pk, ck)
) WITH CLUSTERING ORDER BY (ck ASC)
    AND additional_write_policy = '99p'
    AND allow_auto_snapshot = true
    AND cdc = false
    AND memtable = 'default'
    AND default_time_to_live = 60
    AND extensions = {'x': 0x00}
    AND read_repair = 'BLOCKING';

CREATE CUSTOM INDEX by_v ON ks.t (v) USING 'StorageAttachedIndex';
CREATE TRIGGER noted ON ks.t USING 'org.example.Note';
"""


@pytest.mark.parametrize("schema", [SCYLLA, OLDER_SCYLLA, CASSANDRA], ids=["ScyllaDB", "older", "Cassandra"])
def test_describe_schema(schema):
    reading = read(schema, {"rows.csv": "pk,ck,v\n1,2,3\n"}, table="ks.t")
    assert project(reading.log(), "op", "v", "ttl") == [(2, 3, 60)]
    assert not any("cdc_log" in name for name in reading.schema.tables)


def table_of(*statements):
    schema = Schema()
    for statement in in_dependency_order(parse(TokenStream(text)) for text in statements):
        schema = evolution.apply(schema, statement, "ks")
    return schema.tables["ks.t"]


@pytest.mark.parametrize(
    "option",
    [
        '{"delta":"full","enabled":"true","postimage":"false","preimage":"full","ttl":"60"}',
        "{'enabled': 'true', 'preimage': 'full', 'tablet_merge_blocked': 'true', 'ttl': '60'}",
        "{'delta': 'full', 'enabled': 'true', 'postimage': 'false', 'preimage': 'full', 'preimages': 'x',"
        " 'ttl': '60'}",
    ],
)
def test_the_cdc_option_as_each_release_prints_it(option):
    table = table_of(f"CREATE TABLE t (k int PRIMARY KEY) WITH cdc = {option}")
    assert table.current.cdc == CdcOptions(enabled=True, preimage="full", ttl=60)


def test_types_listed_by_name():
    table = table_of(
        "CREATE TYPE ks.a (x map<int, frozen<b>>, y frozen<c>)",
        "CREATE TYPE ks.b (x frozen<ks.c>)",
        "CREATE TYPE ks.c (x int)",
        "CREATE TABLE ks.t (k int PRIMARY KEY, v a)",
    )
    assert str(table.current.by_name["v"].type) == "a"


def test_the_hidden_column_of_a_compact_table_is_no_column():
    table = table_of('CREATE TABLE t (k int, c int, "" empty, PRIMARY KEY (k, c)) WITH COMPACT STORAGE')
    assert list(table.current.by_name) == ["k", "c"]
