"""Statement records as applications write them."""

import io
import json
import uuid

import pytest
from cassandra.encoder import Encoder, ValueSequence
from cassandra.query import bind_params

from cdclog import InputError
from cdclog.sources.files import repeated_scripts
from cdclog.sources.splits import Content, Layout
from tests.support.exports import records_jsonl
from tests.support.reading import in_time_order, read
from tests.support.scripts import START, log_rows, project

SCHEMA = """CREATE TABLE ks.t (k int, c int, v text, id uuid, d duration, l list<int>, m map<text, int>,
  PRIMARY KEY (k, c)) WITH cdc = {'enabled': true};
"""
ROW = "WHERE k = 1 AND c = 2"
SET = f"UPDATE ks.t SET v = 'a' {ROW}"
ID = uuid.UUID(int=77, version=4)


def reading(*records, **options):
    return read(SCHEMA, {"outbox.jsonl": records_jsonl(*records)}, **options)


def log_of(*records):
    return reading(*(record | {"timestamp": START} for record in records)).log()


def about_records(found):
    return [warning.partition("outbox.jsonl")[2] for warning in found.warnings]


@pytest.mark.parametrize(
    ("cql", "values"),
    [
        ("UPDATE ks.t SET v = %s WHERE k = %s AND c = %s", ["it's 100% %s ?", 1, -2]),
        ("UPDATE ks.t SET v=%(V v)s WHERE k=%(k)s AND c=%(k)s", {"V v": "a", "k": 1, "spare": 0}),
        (f"UPDATE ks.t SET v = '5%% %%s', id = %s {ROW}", [ID]),
        (f"UPDATE ks.t SET v = $$it's %%$$, l = l + %s {ROW}", [[1, 2]]),
        (f"UPDATE ks.t SET v = 'user-%s-%s' {ROW}", [7, ID]),
        (f"UPDATE ks.t /* it's %s? */ SET v = %s -- %s\n {ROW}", ["a", "b", 3]),
        (f"UPDATE ks.t USING TTL %s SET v = %s, d = %sh, m = {{%s:%s}} {ROW}", [5, None, 3, "a", 1]),
        (f"UPDATE ks.t SET m = %(m)s, l = [%(a-b)s] {ROW}", {"m": {"a": 1}, "a-b": 2}),
        ("DELETE FROM ks.t WHERE k = 1 AND c IN %s", [ValueSequence([1, 2])]),
        ("INSERT INTO ks.t (k, c, v) VALUES %s", [ValueSequence([1, 2, "a"])]),
        ("INSERT INTO ks.t JSON %s", ['{"k": 1, "c": 2}']),
    ],
)
def test_percent_markers_give_what_the_driver_would_send(cql, values):
    record = {"cql": cql, "values": json.loads(json.dumps(values, default=str))}
    assert log_of(record) == log_of({"cql": bind_params(cql, values, Encoder())}) != []


@pytest.mark.parametrize(
    "record",
    [
        {"cql": f"UPDATE ks.t SET v = '%s %% %' {ROW}"},
        {"cql": f"UPDATE ks.t SET v = '%s %% %' {ROW}", "values": [], "params": [1]},
        {"cql": "UPDATE ks.t SET v = '%s %% %' WHERE k = ? AND c = 2", "values": [1]},
        {"cql": "UPDATE ks.t SET v = '%s %% %' WHERE k = :k AND c = 2", "values": {"k": 1}},
    ],
)
def test_a_statement_that_the_driver_does_not_format_keeps_its_percent_signs(record):
    assert project(log_of(record), "v") == [("%s %% %",)]


def test_a_schema_statement_takes_percent_markers():
    alter = {"cql": "ALTER TABLE ks.t WITH default_time_to_live = %s", "values": [60]}
    assert project(log_of(alter, {"cql": SET}), "ttl") == [(60,)]


@pytest.mark.parametrize(
    ("record", "at", "cause"),
    [
        ({"cql": "UPDATE ks.t SET v = %(long)s, x = 1 " + ROW, "values": {"long": "a"}}, "x =", "no column"),
        ({"cql": "UPDATE ks.t SET v = '\"é😀\n%%', id = %s " + ROW, "values": ["a"]}, "%s", "valid uuid"),
        ({"cql": "UPDATE ks.t SET l = [%s], v = %s " + ROW, "values": [12345, 6]}, "%s W", "cannot take"),
        ({"cql": "UPDATE ks.t SET v = %s " + ROW, "values": ["a", 1]}, "UPDATE", "2 values, but 1 markers"),
        ({"cql": "UPDATE ks.t SET v = '%s', l = %s " + ROW, "values": [1]}, "%s W", "counts in a string"),
        ({"cql": "UPDATE ks.t SET v = '%s' " + ROW, "values": ["a"]}, "%s", "quotes a value itself"),
        ({"cql": "UPDATE ks.t SET v = '5%', l = %s " + ROW, "values": [[]]}, "%'", "percent sign as %%"),
        ({"cql": "UPDATE ks.t SET v = %s, l = ? " + ROW, "values": ["a", []]}, "?", "both ? and %s"),
        ({"cql": "UPDATE ks.t SET v = %s " + ROW, "values": {"v": "a"}}, "%s", "values is an object"),
        ({"cql": "UPDATE ks.t SET v = %(v)s " + ROW, "values": ["a"]}, "%(", "values is a list"),
        ({"cql": "UPDATE ks.t SET v = %(v)s " + ROW, "values": {"V": "a"}}, "%(", "did you mean V?"),
        ({"cql": "UPDATE ks.t SET v = %s " + ROW}, "%s", "give the field values"),
        ({"cql": "UPDATE ks.t SET v = ? " + ROW, "tags": [], "params": ["a"]}, "?", "values, not 'params'"),
        ({"cql": "UPDATE ks.t SET v = %s " + ROW, "args": ["a"]}, "%s", "called values, not 'args'"),
        ({"cql": "UPDATE ks.t SET v = :v " + ROW, "data": {"v": "a"}}, ":v", "called values, not 'data'"),
        ({"meta": {"cql": "x"}, "cql": "UPDATE ks.nothing SET v = 1 " + ROW}, "ks.n", "nothing"),
        ({"batch": [SET, {"cql": "UPDATE ks.t SET x = %s " + ROW, "values": [1]}]}, "x =", "no column"),
        ({"batch": [SET, "UPDATE ks.t SET v = 'open"]}, "'open", "never closed"),
        ({"batch": [SET, {"cql": "DELETE FROM ks.t " + ROW, "values": [1]}]}, "DELETE", "1 values"),
        ({"batch": [SET, {"cql": "DELETE FROM t WHERE k = ?", "params": [1]}]}, "?", "not 'params'"),
        ({"batch": [SET, {"cql": "DROP TABLE ks.t"}]}, "DROP", "a batch holds only"),
        ({"batch": [f"{SET}; DELETE FROM ks.t {ROW}"]}, "DELETE", "expected ';'"),
        ({"batch": [SET, [SET]]}, "[\"UPDATE ks.t SET v = 'a' " + ROW + '"]]', "must be a string"),
        ({"batch": [{"cql": SET, "timestamp": 5}]}, '"timestamp', "belongs to the whole batch"),
        ({"batch": [SET], "values": [1]}, '"values', "its own values"),
        ({"batch": "b7"}, "{", "needs batch, a list, or the field cql"),
        ({"cql": SET, "applied": True, "[applied]": False}, '"applied', "disagree"),
        ({"cql": SET, "timestamp": START * 1000}, '"timestamp', "looks like nanoseconds"),
        ({"cql": SET, "timestamp": 1_700_000_000.25}, '"timestamp', "looks like seconds"),
    ],
)
def test_a_bad_record_is_rejected_whole_and_its_fault_is_pointed_at(record, at, cause):
    found = reading(record, format="statements", on_error="quarantine")
    [reject] = found.rejects
    assert (reject["column"], found.log()) == (json.dumps(record).index(at) + 1, [])
    assert cause in reject["cause"]


def test_a_list_is_logged_as_the_batch_that_it_stands_for():
    statements = [
        "UPDATE t SET l = l + [1], id = uuid() WHERE k = 1 AND c = 2;",
        {"cql": "UPDATE t SET l = l + ?, id = now() WHERE k = 1 AND c = 3 -- why", "values": [[2]]},
        {"cql": "UPDATE t SET v = %s WHERE k = %s AND c = 2", "values": ["a", 2]},
    ]
    cql = """BEGIN BATCH UPDATE t SET l = l + [1], id = uuid() WHERE k = 1 AND c = 2;
        UPDATE t SET l = l + ?, id = now() WHERE k = 1 AND c = 3; UPDATE t SET v = ? WHERE k = 2 AND c = 2;
        APPLY BATCH"""
    log = log_of({"batch": statements, "keyspace": "ks"})
    assert log == log_of({"cql": cql, "values": [[2], "a"], "keyspace": "ks"})
    assert sorted(project(log, "k", "seq", "micros")) == [(1, 0, START), (1, 1, START), (2, 0, START)]


def test_each_statement_of_a_batch_has_its_own_names():
    cql = "UPDATE ks.t SET v = :v WHERE k = 1 AND c = :c"
    log = log_of({"batch": [{"cql": cql, "values": {"v": v, "c": c}} for v, c in (("a", 1), ("b", 2))]})
    assert project(log, "c", "v") == [(1, "a"), (2, "b")]


def test_a_value_that_looks_like_a_schema_statement_is_only_a_value():
    record = {"cql": f"UPDATE ks.t SET v = :cql {ROW}", "values": {"cql": "use less"}}
    assert project(log_of(record), "v") == [("use less",)]


@pytest.mark.parametrize("verdict", [{"applied": False}, {"[applied]": "False"}, {"applied": 0}])
def test_what_the_server_did_not_apply_is_only_counted(verdict):
    insert = "INSERT INTO ks.t (k, c) VALUES (5, 5) IF NOT EXISTS"
    refused = [{"cql": insert}, {"batch": [insert]}, {"cql": "TRUNCATE ks.t"}]
    found = reading({"cql": SET}, *(record | verdict for record in refused))
    assert (project(found.state(), "k"), found.ignored) == ([(1,)], {"were not applied by the server": 3})


def test_what_the_server_applied_is_logged_whatever_our_history_says():
    update = f"UPDATE ks.t SET v = 'b' {ROW} IF v = 'unseen'"
    other = {"cql": "DELETE FROM ks.t WHERE k = 9 AND c = 9 IF EXISTS"}
    assert log_of({"cql": update, "applied": None}, other) == []
    assert project(log_of({"cql": update, "applied": True}, other), "v") == [("b",)]
    batch = [update, "UPDATE ks.t SET v = 'c' WHERE k = 1 AND c = 3"]
    assert project(log_of({"batch": batch, "[applied]": True}), "v") == [("b",), ("c",)]


def test_a_verdict_does_not_make_another_write_of_it():
    record = {"cql": "INSERT INTO ks.t (k, c, l) VALUES (1, 2, [3]) IF NOT EXISTS"}
    judged = record | {"applied": True}
    assert log_of(judged) == log_of(record) == log_of(record, judged) != []


def test_the_named_field_is_the_timestamp_where_a_record_has_it():
    records = [
        {"cql": "USE ks", "timestamp_us": 0},
        {"cql": SET, "timestamp_us": START, "timestamp": "Monday"},
        {"cql": SET, "timestamp": START + 1},
        {"batch": [SET], "timestamp_us": "2023-11-14T22:13:20.000002Z"},
    ]
    found = reading(*records, timestamp_column="timestamp_us")
    cql = "".join(SET.replace("SET", f"USING TIMESTAMP {START + n} SET") + ";" for n in range(3))
    assert (found.log(), found.warnings) == (in_time_order(log_rows(SCHEMA + cql)["ks.t"]), [])
    with pytest.raises(InputError, match="'soon' is not a write timestamp"):
        reading({"cql": SET, "ts": "soon"}, timestamp_column="ts")


@pytest.mark.parametrize(
    "field",
    [
        {"ts": START},
        {"writeTime": 5},
        {"timestamp_us": START},
        {"at": START // 1000},
        {"made": "2026-03-01 08:00"},
    ],
    ids=str,
)
def test_an_unused_field_that_looks_like_a_timestamp_is_named_once(field):
    [name] = field
    [warning] = about_records(reading(*({"id": n, "cql": SET} | field for n in range(3))))
    assert f"field '{name}' was not used" in warning
    assert warning.endswith(f"--timestamp-column {name}")


@pytest.mark.parametrize(
    "record",
    [
        {"cql": SET, "id": 12345, "batch": 7, "batch_id": 7, "applied_at": "never", "time_zone": "UTC"},
        {"cql": SET, "ts": START, "timestamp": START},
        {"cql": SET.replace("SET", f"USING TIMESTAMP {START} SET"), "ts": START},
    ],
)
def test_other_fields_are_ignored(record):
    found = reading(record)
    assert (len(found.log()), found.warnings) == (1, [])


@pytest.mark.parametrize(
    ("record", "options", "warning"),
    [
        ({"batch": [SET, {"cql": SET, "ts": START}]}, {}, "'ts' of a batch's statements was not used"),
        ({"cql": SET}, {"timestamp_column": "ts"}, "--timestamp-column names 'ts', which they lack"),
        ({"cql": SET, "timestamp": START // 1000}, {}, "seems to be in milliseconds"),
        ({"cql": SET, "ts": START // 10**6}, {"timestamp_column": "ts"}, "seems to be in seconds"),
        ({"cql": f"{SET} IF EXISTS", "wasApplied": True}, {}, "'wasApplied' was not used"),
        ({"cql": f"{SET} IF EXISTS", "applied": "yes"}, {}, "'applied' was not used"),
        ({"cql": SET, "batch": [SET]}, {}, "batch was not used"),
    ],
)
def test_what_seems_a_mistake_gets_a_warning(record, options, warning):
    [found] = about_records(reading(record, **options))
    assert warning in found


def test_warnings_are_few_however_many_files_and_fields_there_are():
    files = {
        f"{n}.jsonl": records_jsonl(*({"cql": SET, f"ts{n}_{m}": 1} for m in range(9))) for n in range(9)
    }
    warnings = read(SCHEMA, files).warnings
    assert (len(warnings), warnings[-1]) == (21, "... and more warnings about files")


def test_a_repeated_truncate_is_known_by_the_named_timestamp():
    records = [
        {"cql": "TRUNCATE ks.t", "applied": False},
        {"cql": "TRUNCATE ks.t"},
        {"cql": SET, "ts": START},
    ]
    stream = io.BytesIO(text := records_jsonl(*records).encode())
    layout = Layout(Content.STATEMENTS, "statements", framing="lines")
    assert [repeated_scripts.has_timestamp(stream, column) for column in (None, "ts")] == [False, True]
    ends = repeated_scripts.positions(layout, stream, len(text), "ts")
    assert [(end.is_reset, end.is_distinctive) for end in ends] == [
        (False, False),
        (True, False),
        (False, True),
    ]
