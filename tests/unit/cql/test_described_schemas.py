"""The whole output of DESCRIBE SCHEMA works as a schema file."""

import pytest

from tests.support.reading import read
from tests.support.scripts import project

SCYLLA = """
CREATE KEYSPACE ks WITH replication = {'class': 'org.apache.cassandra.locator.NetworkTopologyStrategy',
  'east': ['r1', 'r2']} AND durable_writes = true AND tablets = {'enabled': true}
  AND storage = {'type': 'LOCAL'};

CREATE TYPE ks.place (
    city text
);

CREATE FUNCTION ks.twice(x int)
CALLED ON NULL INPUT
RETURNS int
LANGUAGE lua
AS $$
 local y = 2 * x; return y -- it's doubled
$$;

CREATE AGGREGATE ks.total(int)
SFUNC twice
STYPE int
INITCOND 0;

CREATE TABLE ks.t (
    pk int,
    ck int,
    gone text,
    home frozen<place> static,
    until timestamp TTL,
    v int,
    PRIMARY KEY (pk, ck)
) WITH ID = 5bc52802-de25-35ed-aeab-188eecebb090
    AND CLUSTERING ORDER BY (ck DESC)
    AND bloom_filter_fp_chance = 0.01
    AND caching = {'keys': 'ALL', 'rows_per_partition': 'ALL'}
    AND comment = 'mind; the gap'
    AND crc_check_chance = 1
    AND default_time_to_live = 60
    AND speculative_retry = '99.0PERCENTILE'
    AND cdc = {'delta': 'full', 'enable_requested': 'false', 'enabled': 'true', 'postimage': 'false',
      'preimage': 'false', 'ttl': '86400'}
    AND tombstone_gc = {'mode': 'timeout', 'propagation_delay_in_seconds': '3600'};
ALTER TABLE ks.t DROP gone USING TIMESTAMP 1772352000120000;

ALTER TABLE ks.t_scylla_cdc_log WITH comment = 'CDC log for ks.t' AND gc_grace_seconds = 0;

CREATE INDEX by_v ON ks.t(v) WITH comment = '' AND default_time_to_live = 0;

CREATE MATERIALIZED VIEW ks.by_until AS
    SELECT * FROM ks.t WHERE until IS NOT null AND pk IS NOT null AND ck IS NOT null
    PRIMARY KEY (until, pk, ck) WITH CLUSTERING ORDER BY (pk ASC, ck DESC);

CREATE TABLE ks.idle (k int PRIMARY KEY) WITH cdc = {'enabled': 'false'};
ALTER TABLE ks.idle_scylla_cdc_log WITH comment = 'left from before';

CREATE ROLE IF NOT EXISTS app WITH HASHED PASSWORD = '$6$x$y' AND LOGIN = true AND SUPERUSER = false;
GRANT ALTER ON KEYSPACE ks TO app;
CREATE SERVICE LEVEL fast WITH TIMEOUT = 10ms AND WORKLOAD_TYPE = 'interactive';
ATTACH SERVICE LEVEL fast TO app;
"""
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
    assert not any("cdc_log" in name for name in reading.script.schema.tables)
