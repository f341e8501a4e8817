"""Schema statements, valid and not: each of some types in each place, and then single cases."""

DDL = """CREATE TYPE ks.u (a int);
CREATE TYPE ks.spans (d duration);
CREATE TYPE ks.lists (l list<int>);
CREATE TYPE ks.keyed (a int);
CREATE TABLE ks.t (k frozen<keyed>, c int, v int, u u, PRIMARY KEY (k, c));
CREATE TABLE ks.flat (k int PRIMARY KEY, v int);
CREATE TABLE ks.counts (k int PRIMARY KEY, n counter);
"""

_TYPES = """int counter duration nothing u frozen<u> spans frozen<spans> lists frozen<lists> frozen<int>
    list<int> frozen<list<int>> list<list<int>> frozen<list<list<int>>> list<frozen<list<int>>> list<u>
    list<counter> list<duration> set<duration> set<frozen<spans>> map<duration,int> map<int,duration>
    map<int> tuple<u> tuple<list<int>> tuple<counter> tuple<duration> vector<int,0> vector<int,2>
    vector<duration,2>"""
_PLACES = [
    "CREATE TABLE ks.{name} (k {type} PRIMARY KEY)",
    "CREATE TABLE ks.{name} (k int, c {type}, PRIMARY KEY (k, c))",
    "CREATE TABLE ks.{name} (k int PRIMARY KEY, v {type})",
    "CREATE TYPE ks.{name} (f {type})",
]
_TABLES = [
    "(k int)",
    "(k int PRIMARY KEY, v int PRIMARY KEY)",
    "(k int PRIMARY KEY, k int)",
    "(k int, PRIMARY KEY (k, k))",
    "(k int, PRIMARY KEY (j))",
    "(k int PRIMARY KEY, s int STATIC)",
    "(k int, c int STATIC, PRIMARY KEY (k, c))",
    "(k int PRIMARY KEY, n counter, v int)",
    "(k int PRIMARY KEY, n counter) WITH default_time_to_live = 5",
    "(k int PRIMARY KEY, select int)",
    "(k int PRIMARY KEY, key int, ttl int, json int,)",
    "(k int PRIMARY KEY) WITH default_time_to_live = -1",
    "(k int PRIMARY KEY) WITH default_time_to_live = 630720001",
    "(k int PRIMARY KEY) WITH default_time_to_live = 1 AND default_time_to_live = 2",
    "(k int PRIMARY KEY) WITH CLUSTERING ORDER BY (k DESC)",
    "(k int, c int, d int, PRIMARY KEY (k, c, d)) WITH CLUSTERING ORDER BY (c DESC)",
    "(k int, c int, d int, PRIMARY KEY (k, c, d)) WITH CLUSTERING ORDER BY (d DESC)",
    "(k int, c int, d int, PRIMARY KEY (k, c, d)) WITH CLUSTERING ORDER BY (d DESC, c ASC)",
    "(k int, c int, v int, w int, PRIMARY KEY (k, c)) WITH COMPACT STORAGE",
    "(k int PRIMARY KEY, l list<int>) WITH COMPACT STORAGE",
]
_CHANGES = [
    *(f"ALTER TABLE ks.t {change}" for change in ("ADD v int", "ADD IF NOT EXISTS v int", "ADD n counter")),
    *(f"ALTER TABLE ks.t {change}" for change in ("DROP c", "DROP w", "DROP IF EXISTS w", "RENAME v TO w")),
    *(f"ALTER TABLE ks.t {change}" for change in ("RENAME c TO v", "WITH CLUSTERING ORDER BY (c DESC)")),
    *(
        "ALTER TABLE ks.flat ADD s int STATIC",
        "ALTER TABLE ks.counts ADD v int",
        "ALTER TABLE ks.no ADD v int",
    ),
    *(f"ALTER TYPE ks.u {change}" for change in ("ADD a int", "ADD b frozen<u>", "RENAME b TO c")),
    *("ALTER TYPE ks.keyed ADD b int", "CREATE TYPE ks.twice (a int, a int)", "CREATE TYPE ks.int (a int)"),
    *(
        "DROP TYPE ks.u",
        "DROP TYPE ks.no",
        "DROP TABLE ks.no",
        "DROP TABLE IF EXISTS ks.no",
        "TRUNCATE ks.no",
    ),
]


def statements():
    placed = [place.replace("{type}", type_) for type_ in _TYPES.split() for place in _PLACES]
    created = [*placed, *(f"CREATE TABLE ks.{{name}} {table}" for table in _TABLES)]
    return [text.format(name=f"t{n}") for n, text in enumerate(created)] + _CHANGES
