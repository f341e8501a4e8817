"""The whole output of DESCRIBE SCHEMA works as a schema file."""

import pytest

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
