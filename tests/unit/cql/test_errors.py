"""Bad CQL is refused with its place and its cause. `^` in a case marks where the message must point."""

import re

import pytest

import cdclog
from cdclog import InputError

SCHEMA = """CREATE TYPE a.u (x int);
CREATE TABLE a.t (k int, c int, d int, s int static, v text, l list<int>, m map<int, int>, u u,
  f frozen<set<int>>, PRIMARY KEY (k, c, d)) WITH cdc = {'enabled': true};
CREATE TABLE a.n (k text PRIMARY KEY, hits counter); USE a;
"""
ROW = "WHERE k = 0 AND c = 0 AND d = 0"
CDC = "WITH cdc = {'enabled': true}"

CASES = [
    ("^INSRT INTO t (k) VALUES (1);", "did you mean INSERT?"),
    ("INSERT INTO ^tt (k) VALUES (1);", "did you mean a.t?"),
    (f"UPDATE t\n  SET ^vv = 'é' {ROW};", "did you mean v?"),
    (f"UPDATE t SET v = 'é', m = {{1: ^'x'}} {ROW};", "type int cannot take a string"),
    (f"UPDATE t SET v = ^'open {ROW};", "never closed"),
    (f'UPDATE t SET v = ^"x" {ROW};', "single quotes"),
    (f"UPDATE t SET v = ^\u2018x\u2019 {ROW};", "straight quotes"),
    (f"UPDATE t SET v = ^? {ROW};", "bind marker"),
    (f"UPDATE t SET v = ^now() {ROW};", "gives a timeuuid"),
    (f"UPDATE t SET v = ^nwo() {ROW};", "unknown function"),
    (f"UPDATE t SET v = ^a.shout('a') {ROW};", "a.shout: user functions cannot be evaluated"),
    (f"^# it's a note\nUPDATE t SET v = 'a' {ROW};", "starts no comment"),
    (f"UPDATE t SET l = [1 ^/ 0] {ROW};", "division by zero"),
    (f"UPDATE t SET l = [1 ^+ 'a'] {ROW};", "operator + cannot take these arguments"),
    (f"UPDATE t SET l = [^CAST(1 AS int)] {ROW};", "ambiguous"),
    (f"UPDATE t SET l = [^collection_count([1])] {ROW};", "needs an argument with a type"),
    (f"UPDATE t SET l = [1{' + 1' * 32} ^{'+ 1 ' * 5000}] {ROW};", "operations are nested more than 32"),
    (f"UPDATE t SET l = [^CAST((decimal)1e999999999 AS int)] {ROW};", "more than 10,000 digits"),
    (f"UPDATE t SET l = ^(list<text>)[1] {ROW};", "found a"),
    (f"UPDATE t SET ^v = v + 'a' {ROW};", "only a write with IF"),
    (f"UPDATE t SET ^v = v - 'a' {ROW} IF EXISTS;", "set as a whole"),
    (f"UPDATE t SET v = v + ^null {ROW} IF EXISTS;", "null cannot be added"),
    (f"UPDATE t SET u = ^(1, 2) {ROW};", "cannot have 2 elements"),
    (f"UPDATE t SET v = 'a' {ROW} IF ^s LIKE 1;", "LIKE applies to text"),
    (f"UPDATE t USING TIMEOUT ^5 SET v = 'a' {ROW};", "must be a duration"),
    (f"DELETE FROM t {ROW} BYPASS ^CACHE;", "found 'cache'"),
    ("DELETE FROM t WHERE (k = 0 ^AND c = 0);", "expected ')'"),
    ("DELETE FROM t WHERE k = 0 AND c = ^blobAsInt(0x);", "nor an empty value"),
    (
        "DELETE FROM t WHERE k = 0 AND (c) > SCYLLA_CLUSTERING_BOUND (1) AND (^c) < (5);",
        "both bounds or neither",
    ),
    ("BEGIN COUNTER BATCH DELETE FROM ^t WHERE k = 0; APPLY BATCH;", "only to counter tables"),
    ("BEGIN BATCH DELETE FROM ^n WHERE k = 'a'; APPLY BATCH;", "must be a COUNTER BATCH"),
    (
        "BEGIN UNLOGGED BATCH DELETE FROM n WHERE k = 'a' DELETE FROM ^t WHERE k = 0 APPLY BATCH;",
        "cannot write both",
    ),
    ("BEGIN ^LOGGED BATCH APPLY BATCH;", "expected BATCH"),
    ("UPDATE n USING TTL ^1 SET hits = hits + 1 WHERE k = 'a';", "neither a TTL nor a timestamp"),
    ("""INSERT INTO ^t JSON '{"k": 1, "s": 1}' DEFAULT UNSET;""", "key column c must be given"),
    (f"UPDATE t SET l = [^2147483648] {ROW};", "out of range"),
    (f"UPDATE t SET l = [^null] {ROW};", "cannot hold null"),
    (f"UPDATE t SET l = {'[' * 32}^{'[' * 5000} {ROW};", "nested more than 32"),
    (f"UPDATE t SET ^f = f + {{1}} {ROW};", "only be set as a whole"),
    (f"UPDATE t SET l = ^m + [1] {ROW};", "only from itself"),
    (f"UPDATE t SET u.^y = 1 {ROW};", "no field 'y'"),
    (f"UPDATE t SET v = 'a', ^v = 'b' {ROW};", "more than once"),
    (f"UPDATE t SET ^c = 1 {ROW};", "primary key"),
    (f"UPDATE t USING TTL ^-1 SET v = 'a' {ROW};", "TTL must be 0 to"),
    (f"UPDATE t USING TIMESTAMP ^1772352000120000000 SET v = 'a' {ROW};", "microseconds"),
    (f"UPDATE t USING TIMESTAMP 5 SET ^l = [1] + l {ROW};", "after 2010"),
    (f"UPDATE t USING TIMESTAMP ^5 SET v = 'a' {ROW} IF EXISTS;", "conditional write cannot have USING"),
    (f"UPDATE t SET v = 'a' {ROW} IF ^c = 1;", "belongs in WHERE"),
    (f"UPDATE t SET v = 'a' {ROW} IF ^v > null;", "cannot compare with null"),
    (f"UPDATE ^t SET s = 1 {ROW};", "only static columns"),
    ("UPDATE ^t SET v = 'a' WHERE k = 0 AND c = 0;", "clustering column d must be given"),
    ("UPDATE ^t SET v = 'a' WHERE k = 0 AND c = 0 AND d > 0;", "clustering column d must be given"),
    ("DELETE FROM ^t WHERE k > 0;", "partition key column k"),
    ("DELETE FROM t WHERE k = 0 AND ^d = 0;", "unless c is"),
    ("DELETE FROM t WHERE k = 0 AND c > 0 AND ^d = 0;", "unless c is"),
    ("DELETE FROM t WHERE k = 0 AND c > 0 AND ^c >= 1;", "more than once"),
    ("DELETE FROM t WHERE k = 0 AND ^k = 1;", "more than once"),
    ("DELETE FROM t WHERE k = 0 AND (^d, c) > (1, 1);", "in key order"),
    ("DELETE FROM t WHERE k = 0 AND ^v = 'a';", "not in the primary key"),
    ("DELETE FROM t WHERE k = ^null;", "cannot be null"),
    ("DELETE FROM n WHERE k = ^'';", "cannot be empty"),
    ("DELETE FROM t USING TTL ^1 WHERE k = 0;", "no TTL"),
    (
        "DELETE FROM ^t WHERE " + " AND ".join(f"{c} IN {tuple(range(50))}" for c in "kcd") + ";",
        "100,000 rows",
    ),
    ("INSERT INTO ^t (k, c) VALUES (1, 2);", "key column d must be given"),
    ("INSERT INTO t (k, c) VALUES ^(1);", "2 columns are named"),
    ("INSERT INTO t JSON ^'{\"k\": 1';", "JSON is broken"),
    ('INSERT INTO t JSON ^\'{"k": 1.5, "c": 1, "d": 1}\';', "column k: '1.5' is not a valid int"),
    ("INSERT INTO ^t_scylla_cdc_log (k) VALUES (1);", "is a CDC log"),
    (
        "BEGIN BATCH USING TIMESTAMP 1 DELETE FROM t USING TIMESTAMP ^2 WHERE k = 0; APPLY BATCH;",
        "not on both",
    ),
    (f"BEGIN BATCH DELETE FROM t {ROW} IF EXISTS; DELETE FROM ^t WHERE k = 1; APPLY BATCH;", "one partition"),
    ("^BEGIN BATCH DELETE FROM t WHERE k = 1;", "APPLY BATCH"),
    ("SELECT * FROM t\n^DELETE FROM t WHERE k = 1;", "expected ';' before DELETE"),
    ("DELETE FROM t WHERE k = 1\n^DELETE FROM t WHERE k = 2;", "expected ';'"),
    ("^SOURCE 'more.cql'", "not followed"),
    ("^COPY t FROM 'rows.csv';", "cannot be logged"),
    (
        f"CREATE TABLE ^x (k int PRIMARY KEY, n counter) {CDC};",
        "Cannot create CDC log for table a.x. Counter support not implemented",
    ),
    (f"ALTER TABLE ^n {CDC};", "Cannot create CDC log for table a.n. Counter support not implemented"),
    ("CREATE TABLE ^x (k int, v int);", "exactly one PRIMARY KEY"),
    ("CREATE TABLE x (k ^itn PRIMARY KEY);", "did you mean int?"),
    ("CREATE TABLE x (^k set<int> PRIMARY KEY);", "not frozen"),
    ("CREATE TABLE x (k int PRIMARY KEY, v list<^set<int>>);", "frozen<set<int>>"),
    ("CREATE TABLE x (k int PRIMARY KEY, v ^set<duration>);", "no order"),
    ("CREATE TABLE ^x (k int PRIMARY KEY, v int static);", "need a clustering key"),
    ('CREATE TABLE ^"../x" (k int PRIMARY KEY);', "letters, digits and underscores"),
    (f'CREATE TABLE ^x ("cdc$time" int PRIMARY KEY) {CDC};', "clash"),
    ("CREATE TABLE x (k int PRIMARY KEY) WITH cdc = {^'preimages': true};", "did you mean preimage?"),
    ("CREATE TABLE x (k int PRIMARY KEY) WITH cdc = {'ttl': ^-1};", "ttl must be 0 to"),
    ("CREATE TABLE x (k int PRIMARY KEY) WITH cdc = {'delta': ^'off'};", "full, keys"),
    ("CREATE TABLE ^n (k int PRIMARY KEY, hits counter);", "column k is int here, but text in the stored"),
    ("CREATE TYPE ^u (x text);", "field 1 is x text here, but x int in the stored"),
    ("ALTER TABLE t WITH cdc = ^{'preimage': true};", "needs 'enabled'"),
    ("ALTER TABLE t ADD ^v int;", "already exists"),
    ("ALTER TABLE t DROP ^c;", "cannot be dropped"),
    ("ALTER TABLE t RENAME ^v TO w;", "only key columns"),
    ("ALTER TABLE ^t_scylla_cdc_log ADD x int;", "cannot be altered"),
    ("DROP TABLE ^t_scylla_cdc_log;", "while CDC is enabled"),
    ("DROP TYPE ^u;", "still used by a.t"),
    ("DROP TABLE ^nothing;", "unknown table"),
]


@pytest.mark.parametrize(("marked", "cause"), CASES, ids=[cause for _, cause in CASES])
def test_an_error_is_named_and_placed(marked, cause):
    before = SCHEMA + marked.partition("^")[0]
    place = f"<cql>:{before.count(chr(10)) + 1}:{len(before) - before.rindex(chr(10))}: "
    with pytest.raises(InputError, match=f"^{re.escape(place)}.*{re.escape(cause)}"):
        cdclog.simulate(SCHEMA + marked.replace("^", ""))


def test_a_list_index_out_of_range_names_its_line():
    cql = f"{SCHEMA}UPDATE t SET l = [1] {ROW};\nUPDATE t SET l[1] = 2 {ROW};"
    with pytest.raises(InputError, match=r"^<cql>:6: list index 1 is out of range"):
        cdclog.simulate(cql)


def test_only_the_first_twenty_errors_are_listed():
    with pytest.raises(InputError) as caught:
        cdclog.simulate(SCHEMA + "DELETE FROM t WHERE k = 'x';\n" * 25)
    *faults, last = str(caught.value).splitlines()
    assert [fault.split(":")[1] for fault in faults] == [str(line) for line in range(5, 25)]
    assert last == "... and 5 more"
