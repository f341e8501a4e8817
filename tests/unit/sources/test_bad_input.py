"""Ordinary variations give the clean file's log. What is wrong or ambiguous is named, and never guessed."""

import re

import pyarrow as pa
import pytest

from cdclog import InputError
from tests.support.exports import parquet_of, records_jsonl
from tests.support.reading import read
from tests.support.scripts import project

SCHEMA = """CREATE TABLE ks.t (id int PRIMARY KEY, note text, due date, seen_at timestamp, n tinyint,
  ok boolean, tags set<text>, price decimal) WITH cdc = {'enabled': true};"""
CLEAN = 'id,note,due,seen_at,ok\n1,"a, b",2026-03-14,2026-03-14 20:05:00Z,true\n2,é,,,false\n'
ROWS = [(1, "a, b", "2026-03-14", "2026-03-14 20:05:00.000Z", True), (2, "é", None, None, False)]
VARIATIONS = {
    "clean": CLEAN,
    "BOM": "\ufeff" + CLEAN,
    "UTF-16": CLEAN.encode("utf-16"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line break": CLEAN.rstrip(),
    "header case and spaces": CLEAN.replace("id,note,due,seen_at", " ID ,Note,DUE,Seen At"),
    "semicolons": "id;note;due;seen_at;ok\n1;a, b;2026-03-14;2026-03-14 20:05:00Z;true\n2;é;;;false\n",
    "tabs": re.sub(",(?! )", "\t", CLEAN),
    "spaces after commas": re.sub(",(?! )", ", ", CLEAN),
    "empty rows": "\n" + CLEAN.replace("true\n", "true\n\n,,,,\n  \n") + "\n",
    "empty column": CLEAN.replace("\n", ",\n"),
    "title": "Orders, March\n,,,,\n" + CLEAN,
    "joined files": CLEAN.replace("true\n", "true\nid,note,due,seen_at,ok\n"),
    "all quoted": '"id","note","due","seen_at","ok"\n"1","a, b","2026-03-14","2026-03-14 20:05Z","1"\n'
    '"2","é","","","0"\n',
    "spreadsheet values": CLEAN.replace("true", "TRUE").replace("1,", "1.0,").replace("20:05:00Z", "8:05 PM"),
    **{
        spelling: CLEAN.replace("2026-03-14", spelling)
        for spelling in (
            "2026/3/14",
            "14.03.2026",
            "3/14/2026",
            "14 Mar 2026",
            "14-March-2026",
            "Mar 14 2026",
        )
    },
}


@pytest.mark.parametrize("name", VARIATIONS)
def test_variations_of_csv(name):
    rows = read(SCHEMA, {"in.csv": VARIATIONS[name]}).log()
    assert project(rows, "id", "note", "due", "seen_at", "ok") == ROWS


@pytest.mark.parametrize(
    "text",
    [
        '\ufeff{"id": 1}\r\n\r\n{" ID": "2"}',
        '[{"id": 1}, {"id": 2}]',
        '[\n  {\n    "id": 1\n  },\n  {\n    "id": 2.0\n  }\n]\n',
        '{\n "id": 1\n}\n{\n "\\"id\\"": 2\n}',
        '{"id": 1}{"id": 2}',
    ],
)
def test_variations_of_json(text):
    assert project(read(SCHEMA, {"in": text}).log(), "id") == [(1,), (2,)]


@pytest.mark.parametrize(
    ("text", "options", "note"),
    [
        ('id,note\n1,"two\nlines, ""quoted"""\n', {}, 'two\nlines, "quoted"'),
        ('id,note\n1,5" nail\n', {}, '5" nail'),
        ("id,note\n1,C:\\new\\temp\n", {}, "C:\\new\\temp"),
        ('id,note\n1,""\n', {}, ""),
        ("id,note\n1,a\\\\b\n", {"format": "csv"}, "a\\\\b"),
        ("id,note\n1,a\\\\b\n", {"format": "dsbulk"}, "a\\\\b"),
        ("id,note\n1,a\\\\\\\\b\n", {"format": "cqlsh"}, "a\\b"),
        ('id,note\n1,"say \\"hi\\" twice"\n', {}, 'say "hi" twice'),
    ],
)
def test_quotes_and_backslashes(text, options, note):
    assert project(read(SCHEMA, {"in.csv": text}, **options).log(), "note") == [(note,)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,ntoe\n1,a\n", "1:1: table ks.t has no column 'ntoe'; did you mean note?"),
        ("idd,ntoe\n1,a\n", "1:1: table ks.t has no column 'idd'; did you mean id?"),
        ("id,note,Note\n", "1:1: column note is given twice"),
        ("note,ok\na,true\n", "1:1: the column id is missing"),
        ("1,2,3\n", "1:1: no header names the columns of ks.t"),
        ("id,n\n1,5\n2,128\n", "3:3: column n: '128' is not a valid tinyint: it is out of range"),
        ("id,due\n1,01/02/2026\n", "2:3: column due: '01/02/2026' is not a valid date: it is ambiguous"),
        ("id,due\n1,46082\n", "2:3: column due: '46082' is not a valid date"),
        (
            "id,seen_at\n1,2026-02-30 08:00:00Z\n",
            "2:3: column seen_at: '2026-02-30 08:00:00Z' is not a valid",
        ),
        (
            "id;price\n1;1,500\n",
            "2:3: column price: '1,500' is not a valid decimal: in CSV, give --decimal-mark",
        ),
        (b"id,note\n1,caf\xe9\n", "2:3: column note: byte 0xe9 is not UTF-8"),
        ('id,note,n\n1,"a\nb",x\n', "3:4: column n: 'x' is not a valid tinyint"),
        ("id,note\n1,a,b\n2,c\n", "2:1: this record has 3 fields, but there are 2 columns"),
        ('id,note\n1,"a"b\n2,c\n', "2:3: this field's quote is not closed where the field ends"),
        ("id,note\n,a\n", "2:1: the key column id cannot be null"),
        ("id,note\n1,a\\\\b\n", "2:1: this backslash may be an escape: give --format"),
        ("id,tags\n1,\"{'a', b'}\"\n", "2:3: column tags: inside"),
        (
            "id,cdc$operation\n1,insrt\n",
            "2:3: column cdc$operation: 'insrt' is not the operation of a write; did",
        ),
        ("id,cdc$ttl\n1,-1\n", "2:3: a TTL must be 0 to"),
        ("id,cdc$writetime\n1,1700000000000000000\n", "2:3: cdc$writetime is outside the years"),
        ("id,note,cdc$deleted_note\n1,a,true\n", "2:3: note is both given and deleted"),
        ('{"id": 1}\n{"id": 2,}\n{"id": 3}\n', "2:10: the JSON is broken"),
        ('{"id": 1, "id": 2}\n', "1:1: the JSON is broken: the key 'id' is given twice"),
        ('{"id": 1, "note": 5}\n', "1:19: column note: this JSON value is not a text"),
        ('{"id": 1, "note": "\\ud800"}\n', "1:19: column note: "),
        ('{"id": 1, "tags": ["a", null]}\n', "1:19: column tags: a collection cannot hold null"),
        ('{"id": 1, "tags": ' + "[" * 10**5 + "}\n{}\n", "1:1: the JSON is broken: it is nested too deeply"),
        (parquet_of({"id": [1, 2**31]}), "2:1: column id: 2147483648 is not a valid int: it is out of range"),
        (parquet_of({"id": [1.5]}), "1:1: column id: '1.5' is not a valid int"),
        (parquet_of({"id": [1], "note": [5]}), "1:2: column note: the file holds int64, which is no text"),
        (parquet_of({"id": [1], "note": pa.array([b"\xff"])}), "1:2: column note: byte 0xff is not UTF-8"),
        (
            records_jsonl({"cql": "DELETE FROM ks.t WHERE id = ?"}),
            "1:38: this is bind marker 1, but there are 0 values",
        ),
        (
            records_jsonl({"cql": "DELETE FROM ks.t WHERE id = 1", "values": [1]}),
            "there are 1 values, but 0 bind markers",
        ),
        (
            records_jsonl({"cql": "DELETE FROM ks.t WHERE id = :a", "values": {"a": "x"}}),
            "'x' is not a valid int",
        ),
        (records_jsonl({"cql": "DELETE FROM ks.t WHERE id = 1", "timestmap": 1}), "did you mean timestamp?"),
        (b"PK\x03\x04....", "1:1: this is a zip file or a spreadsheet"),
        (b"\x1f\x8b\x08\x00 damaged, though long enough", "1:1: this gzip file is damaged"),
    ],
    ids=lambda value: value[:70] if isinstance(value, str) else "",
)
def test_bad_records(content, message):
    with pytest.raises(InputError) as caught:
        read(SCHEMA, {"in.csv": content})
    assert message in str(caught.value)
    assert re.match(r".*/in\.csv:\d+:\d+: ", str(caught.value))


def test_the_first_twenty_errors_are_listed_in_order():
    with pytest.raises(InputError) as caught:
        read(SCHEMA, {"a.cql": "INSRT 1;\nDELETE FROM ks.t WHERE k = 1;\n", "b.csv": "id\n" + "x\n" * 30})
    places = re.findall(r"(\w\.\w+:\d+)", str(caught.value))
    assert places == ["a.cql:1", "a.cql:2", *(f"b.csv:{line}" for line in range(2, 20))]
    assert str(caught.value).endswith("... and 12 more")


def test_quarantine_keeps_each_reject_with_its_text_and_takes_a_batch_whole():
    batch = "BEGIN BATCH DELETE FROM ks.t WHERE id = 2; DELETE FROM ks.t WHERE id = 'x'; APPLY BATCH;"
    files = {
        "a.cql": f"DELETE FROM ks.t WHERE id = 1;\n{batch}\nnonsense;\n",
        "b.csv": b"id,note\n3,\xff\n4,fine\n",
        "c.csv": "id,colour\n5,red\n",
    }
    reading = read(SCHEMA, files, on_error="quarantine")
    assert project(reading.log(), "id") == [(1,), (4,)]
    assert sorted(
        (bad["file"][-5:], bad["line"], bad["text"].encode(errors="surrogateescape"))
        for bad in reading.rejects
    ) == [
        ("a.cql", 2, batch.encode()),
        ("a.cql", 3, b"nonsense;"),
        ("b.csv", 2, b"3,\xff\n"),
        ("c.csv", 1, b""),
    ]


def test_quarantine_does_not_get_past_a_bad_schema_statement():
    with pytest.raises(InputError, match="unknown type 'innt'"):
        read(SCHEMA, {"a.cql": "ALTER TABLE ks.t ADD w innt;\n"}, on_error="quarantine")
