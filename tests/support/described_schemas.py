"""What DESCRIBE SCHEMA prints."""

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
