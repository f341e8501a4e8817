"""Write statements with the clauses that the random ones lack."""

DDL = """CREATE TYPE ks.u (a int, b int);
CREATE TABLE ks.t (k int, c int, s int static, v int, t text, l list<int>, m map<int, int>, u frozen<u>, \
PRIMARY KEY (k, c));
CREATE TABLE ks.n (k int PRIMARY KEY, n counter);"""

_ROW = "WHERE k = 0 AND c = 0"
_SET, _COUNT = f"UPDATE ks.t SET v = 1 {_ROW}", "UPDATE ks.n SET n = n + 1 WHERE k = 0"
_ASSIGNMENTS = [
    *("v = (1 + 2) * 3", "v = 1 -2", "v = - 3", "v = 1 / 0", "v = v + 1", "l = [1 + 1] + l", "l = [1] + [2]"),
    *(
        "m[1 + 1] = -(2)",
        "m = {1: 1, 1: 2}",
        "u = (1, 2)",
        "u = (1, 2, 3)",
        "u = {a: 1, a: 2}",
        "u = (frozen<u>){a: 1}",
    ),
    *("l = (list<int>)[1]", "l = (list<text>)[1]", "l = (set<int>){1}", "v = (nothing)1", 'v = "abs"(-1)'),
    *("v = system.abs(-1)", "v = blobAsInt(0x)", "l = [blobAsInt(0x)]", "m[blobAsInt(0x)] = 1"),
]
_UNDER_A_CONDITION = [
    "v = v + 1 + 2",
    "v += 1",
    "v = v -1",
    "t = t + 'a'",
    "t = t - 'a'",
    "v = 1 + v",
    "u = u + 1",
]
_RELATIONS = [
    "(k = 0)",
    "((k = 0))",
    "k = 0 AND ((c) > (1))",
    "(k = 0 AND c = 0)",
    "k = 1 + 1",
    "k = blobAsInt(0x)",
]
_CONDITIONS = ["v = 1 + 1", "v IN ()", "l[9] = null", "l CONTAINS 1", "m CONTAINS KEY 1", "l CONTAINS null"]

NOT_FOR_CASSANDRA = [
    f"UPDATE ks.t SET v = v - 1 {_ROW} IF EXISTS;",
    f"UPDATE ks.t USING TIMEOUT 1s SET v = 1 {_ROW};",
    f"{_SET} BYPASS LARGE_DATA_GUARDRAILS;",
    "DELETE FROM ks.t WHERE k = 0 AND (c) > SCYLLA_CLUSTERING_BOUND (1);",
    *(f"{_SET} IF {test};" for test in ("t LIKE 'a%'", "v NOT IN (1)", "l[-1] = null", "m[null] = null")),
]
STATEMENTS = [
    *NOT_FOR_CASSANDRA,
    *(f"UPDATE ks.t SET {assignment} {_ROW};" for assignment in _ASSIGNMENTS),
    *(f"UPDATE ks.t SET {assignment} {_ROW} IF EXISTS;" for assignment in _UNDER_A_CONDITION),
    *(f"DELETE FROM ks.t WHERE {relations};" for relations in _RELATIONS),
    *(f"{_SET} IF {test};" for test in _CONDITIONS),
    *(
        f"UPDATE ks.t USING {using} SET v = 1 {_ROW};"
        for using in ("TTL 1 AND TTL 2", "TTL 1 + 1", "TTL null")
    ),
    *(f"UPDATE ks.n USING {using} 1 SET n = n + 1 WHERE k = 0;" for using in ("TTL", "TIMESTAMP")),
    *(
        f"BEGIN {kind} BATCH {using} {writes} APPLY BATCH;"
        for kind in ("", "LOGGED", "UNLOGGED", "COUNTER")
        for using in ("", "USING TIMESTAMP 1")
        for writes in (_SET, _COUNT, f"{_SET}; {_COUNT}")
    ),
    *(
        f"INSERT INTO ks.t JSON '{{{members}}}' DEFAULT {default};"
        for members in ('"k": 0, "s": 1', '"k": 0, "c": 0, "v": 1, "v": 2', '"k": 0, "c": 0, "v": ""')
        for default in ("NULL", "UNSET")
    ),
]
