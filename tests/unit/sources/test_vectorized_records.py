"""On statement records, the vectorized reader gives the parser's mutations, errors and warnings."""

import json
import os
from random import Random

import pytest

from cdclog.cql.parser.splitter import spans
from cdclog.sources.splits import Content, Layout
from tests.support import both_readers
from tests.support.exports import records_jsonl
from tests.support.fuzz import mangled
from tests.support.model import random_scenario
from tests.support.scripts import START

EXAMPLES = int(os.environ.get("CDCLOG_TEST_EXAMPLES", "60"))
SCHEMA = b"""CREATE TYPE ks.u (street text, no int);
CREATE TABLE ks.t (k text, c int, i tinyint, n bigint, f float, e decimal, s text, a ascii, at timestamp,
  day date, b boolean, x blob, id uuid, d duration, tags set<int>, m map<text, int>, l list<text>, u u,
  p tuple<int, text>, v vector<float, 2>, deep map<int, frozen<set<date>>>,
  PRIMARY KEY (k, c)) WITH cdc = {'enabled': true} AND default_time_to_live = 9;
CREATE TABLE other.t (k text, c int, s text, PRIMARY KEY (k, c));
"""
ID = "a0000000-0000-4000-8000-00000000000b"
USUAL = {
    "i": [0, -128, 127, "5"],
    "n": [2**63 - 1, -(2**63), 7, "9007199254740993"],
    "f": [1.5, -0.0, 1e-7, 3, "NaN"],
    "e": [1.25, 10, "1.50"],
    "s": ["", "it's", 'a "b"\\', "\\", "é\n\U0001f600", "\0", "?%s:x", '", "cql": [{', "null"],
    "a": ["a", "1"],
    "at": [1772442300000, "2026-03-01T08:00:00Z", "2026-03-01T08:00:00.123456+01:00", "1772442300"],
    "day": ["2026-03-01", "3/14/2026"],
    "b": [True, False, "yes"],
    "x": ["0x00ff", "aGk=", ""],
    "id": [ID, ID.upper()],
    "d": ["1h30m"],
    "tags": [[], [3, 1], [2, 5]],
    "m": [{}, {"b": 1, "a": 2}, {"cq": 1, 'é"': 2}],
    "l": [[], ["b", "a"], ["x", "x"]],
    "u": [{"street": "s", "no": 1}, {"no": None}, {}],
    "p": [[1, "a"], [None, "b"], [1]],
    "v": [[1, 2.5]],
    "deep": [{"2": ["2026-03-02", "2026-03-01"], "1": []}],
}
ODD = [
    *(value for values in USUAL.values() for value in values),
    *(None, 128, 1.0, 1e39, 1772442300, " 5 ", "+5", "\ud800", "[1]", "1/2/2026", "2026-02-30 00:00:00Z"),
    *(float("nan"), [1, 1], [None], {"street": 1}, {"1": [], "01": []}, {"No": 1}, 9081726300000001),
]
TIMESTAMPS = [START, str(START), -5, "2026-03-01T08:00:00Z", "2026-03-01 08:00:00.000001-05:30", "2026-03-01"]
OTHER_FIELDS = ["id", "ts", "timestamps", "Values", "applied", "[applied]", "keyspace", "batch"]


def fallbacks(text, framing="lines", **options):
    layout = Layout(Content.STATEMENTS, "statements", framing=framing)
    return both_readers.fallbacks(
        text if isinstance(text, bytes) else text.encode(), layout, SCHEMA, **options
    )


def random_statement(rng, oddity):
    """With a random style of marker. Each value is an odd one by the chance `oddity`."""
    style, values = rng.choice(["?", ":{}", "%s", "%({})s"]), {}

    def bound(usual):
        values[name := f"v{len(values)}"] = rng.choice(ODD if rng.random() < oddity else usual)
        return style.format(name)

    def using(*options):
        chosen = [f"{name} {bound([5, 600])}" for name in options if rng.random() < 0.2]
        return f" USING {' AND '.join(chosen)}" if chosen else ""

    def cell(column):
        return bound([*USUAL[column], None])

    def assignment(column):
        if column == "m" and rng.random() < 0.5:
            return f"m[{bound(['a', 'b'])}] = {bound([1, None])}"
        adds = column in ("tags", "m", "l") and rng.random() < 0.5
        return f"{column} = {f'{column} + ' if adds else ''}{cell(column)}"

    def where(*relations):
        return f" WHERE k = {bound(['a', 'b'])}" + "".join(f" AND c {op} {bound(of)}" for op, of in relations)

    columns, row = rng.sample(sorted(USUAL), rng.randint(1, 2)), ("=", [1, 2])
    match rng.choice(["insert", "update", "update", "delete"]):
        case "insert":
            cql = f"INSERT INTO ks.t (k, c, {', '.join(columns)}) VALUES ({bound(['a'])}, 1, "
            cql += f"{', '.join(map(cell, columns))}){using('TTL', 'TIMESTAMP')}"
        case "update":
            cql = f"UPDATE ks.t{using('TIMESTAMP', 'TTL')} SET "
            cql += ", ".join(map(assignment, columns)) + where(row)
        case _:
            relations = rng.choice([[], [row], [(">=", [-1, 1]), ("<", [2, 3])]])
            cql = f"DELETE FROM ks.t{using('TIMESTAMP')}{where(*relations)}"
    return {"cql": cql, "values": values if "{}" in style else list(values.values())}


def random_record(rng, oddity):
    record = random_statement(rng, oddity)
    if rng.random() < 0.2:
        record = {"batch": [record, random_statement(rng, oddity)]}
    record |= {"timestamp": rng.choice(TIMESTAMPS)} if rng.random() < 0.7 else {}
    record |= rng.choice(
        [{}, {"id": rng.choice([7, ID])}, {"applied": rng.choice([True, 1]), "meta": {"tags": [{"a": 1.5}]}}]
    )
    if rng.random() < 3 * oddity:
        record[rng.choice([*OTHER_FIELDS, "timestamp"])] = rng.choice([*ODD, *TIMESTAMPS])
    separators = rng.choice([(",", ":"), (", ", ": "), ("\t, ", " : ")])
    text = json.dumps(
        record, separators=separators, ensure_ascii=rng.random() < 0.5, sort_keys=rng.random() < 0.5
    )
    return text.encode(errors="backslashreplace")


def random_records(rng, oddity=0):
    return [random_record(rng, oddity) for _ in range(40)]


def test_usual_records_need_no_parser():
    for seed in range(EXAMPLES):
        records = random_records(Random(seed))
        if seed % 2:
            assert fallbacks(b"\r\n".join(records)) == 0
        else:
            assert fallbacks(b"[\n  %b\n]" % b",\n  ".join(records), "objects") == 0


def test_records_with_odd_values():
    left = 0
    for seed in range(EXAMPLES):
        rng = Random(seed)
        options = {"timestamp_column": rng.choice([None, "ts"]), "date_order": rng.choice([None, "mdy"])}
        left += fallbacks(b"\n".join(random_records(rng, oddity=0.1)), **options)
    assert 0.2 < left / (40 * EXAMPLES) < 0.6


def test_mangled_records():
    for seed in range(EXAMPLES):
        rng = Random(seed)
        records = [mangled(record, rng) if rng.random() < 0.7 else record for record in random_records(rng)]
        fallbacks(b"\n".join(records * 2), rng.choice(["lines", "objects"]))


def test_random_scripts_as_records():
    layout, left, count = Layout(Content.STATEMENTS, "statements"), 0, 0
    for seed in range(EXAMPLES):
        script = random_scenario(seed).cql.encode()
        records = [{"cql": script[begin:end].decode()} for begin, end, _ in spans(script)]
        left += both_readers.fallbacks(records_jsonl(*records).encode(), layout)
        count += len(records)
    assert left < 0.75 * count


@pytest.mark.parametrize(
    "record",
    [
        {"cql": "UPDATE t USING TTL 60 SET s = 'paid', n = ? WHERE k = ? AND c = 0", "values": [1, "a"]},
        {"cql": "UPDATE t USING TTL ? SET s = ? WHERE k = 'a' AND c IN ?", "values": [None, "a", [1]]},
        {"cql": "UPDATE t SET s = :k WHERE k = :k AND c = :c", "values": ["a", 1]},
        {"cql": "UPDATE t SET s = '5%%' WHERE k = %(k)s AND c = 1", "values": {"k": "a", "spare": 1}},
        {"cql": "BEGIN BATCH USING TIMESTAMP ? DELETE FROM t WHERE k = ?; APPLY BATCH", "values": [5, "a"]},
        {"batch": [{"cql": f"DELETE FROM {name} WHERE k = ?", "values": ["a"]} for name in ("t", "other.t")]},
    ],
)
def test_other_forms_need_no_parser(record):
    assert fallbacks(records_jsonl(record | {"keyspace": "ks"}, record | {"keyspace": "ks", "id": 1})) == 0


@pytest.mark.parametrize(
    ("cql", "values"),
    [
        ("UPDATE ks.t SET s = 'user-%s' WHERE k = 'a' AND c = 1", [7]),
        ("UPDATE ks.t SET n = %s0 WHERE k = 'a' AND c = 1", [7]),
        ("UPDATE ks.t SET n = -%s WHERE k = 'a' AND c = 1", [7]),
        ("UPDATE ks.t SET n = 9081726300000000 WHERE k = ? AND c = 1", ["7"]),
        ("UPDATE ks.t USING TTL :s AND TTL 1 SET s = :s WHERE k = 'a' AND c = 1", {"s": "a"}),
        ("UPDATE ks.t SET id = uuid() WHERE k = ? AND c = 1", ["a"]),
        ("UPDATE ks.t SET s = ? WHERE k = 'a' AND c = 1 IF EXISTS", ["a"]),
        ("DELETE FROM ks.t WHERE k = 'a' AND c >= :c AND c <= :c", {"c": 1}),
        ("DELETE FROM ks.t WHERE k = ?", [""]),
        ("DELETE FROM ks.t WHERE k = ?", ["a", "spare"]),
    ],
)
def test_odd_statements_fall_back_to_the_parser(cql, values):
    assert fallbacks(records_jsonl({"cql": cql, "values": values}) * 2) == 2


@pytest.mark.parametrize(
    "unused",
    [
        *(b"01", b"1.", b"-", b"0x1", b"TRUE", b"1\0", b"\0", b'"\t"', b'"\\x"', b'"\xff"', b'"a', b'"a\\"'),
        *(b'{"a": 1, "a": 2}', b'[{"a": 1, "a": 2}]', b"[" * 2000 + b"]" * 2000, ID.encode()),
    ],
    ids=lambda unused: repr(unused[:20]),
)
@pytest.mark.parametrize("place", [b'"values": {"k": "a"}, "id": %b', b'"values": {"k": "a", "spare": %b}'])
def test_broken_json_is_found_in_a_value_that_is_not_used(place, unused):
    record = b'{"cql": "DELETE FROM ks.t WHERE k = %%(k)s", %b}\n' % place
    assert fallbacks(b"".join(record.replace(b"%b", value) for value in (b"1", unused, b'"a"'))) == 1


@pytest.mark.parametrize("instant", [START, "2026-03-01 08:00"])
def test_a_field_that_may_be_the_timestamp_falls_back_for_its_warning(instant):
    record = {"cql": "DELETE FROM ks.t WHERE k = ?", "values": ["a"]}
    records = [record | {"id": 1}, record | {"id": instant}, record | {"id": instant, "timestamp": START}]
    assert fallbacks(records_jsonl(*records)) == 1


def test_a_value_gives_no_warning_if_its_record_is_refused_before_it():
    cql = "UPDATE ks.t SET i = ?, x = ? WHERE k = 'a' AND c = 1"
    records = [{"cql": cql, "values": values} for values in ([1, "0x00"], [128, "aGk="])]
    assert fallbacks(records_jsonl(*records)) == 1
