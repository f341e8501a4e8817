"""Redaction runs inside ingest on whatever could not be read, so no text may make it fail."""

import random

import pytest

from cdclog.cql.schema.model import Schema
from cdclog.options import TableOptions
from cdclog.sources.bad_records import Origin
from cdclog.sources.rejects.erasure import Erasure
from cdclog.sources.rejects.exclusions import Exclusions
from cdclog.sources.rejects.redaction import redacted
from cdclog.sources.rejects.stored import Reject
from cdclog.sources.split_planner import SplitPlanner
from cdclog.sources.splits import Content, Layout

SCHEMA = """
CREATE TABLE ks.t (id int, ck int, card text, m map<text, int>, PRIMARY KEY (id, ck));
CREATE TABLE ks.vault (id int PRIMARY KEY, word text);
"""
SECRET = "zq4111zq"
RECORD, ROWS = Layout(Content.STATEMENTS, "statements"), Layout(Content.ROWS, "json", "ks.t")
# Spaces divide the pieces that are mangled.
RECORDS = [
    (Layout(), "INSERT INTO t ( id , ck , card , m ) VALUES ( 1 , 2 , 'S3' , { 'a' : 1 } ) USING TTL 5 ;"),
    (
        Layout(),
        "UPDATE ks . t SET card = 'S3' , m [ 'a' ] = 1 WHERE id IN ( 1 , 2 ) AND ( ck ) = ( 2 ) IF EXISTS ;",
    ),
    (
        Layout(),
        "BEGIN BATCH DELETE m FROM t WHERE id = 1 ; UPDATE vault SET word = 'S3' WHERE id = 1 APPLY BATCH ;",
    ),
    (Layout(), """INSERT INTO t JSON ' { "id" : 1 , "card":"S3" } ' DEFAULT UNSET ;"""),
    (RECORD, '{ "cql" : " UPDATE t SET card = :c WHERE id = :i " , "values" : { "c":"S3" , "i" : 1 } }'),
    (
        RECORD,
        '{ "batch" : [ " DELETE FROM t WHERE id = 1 " , { "cql" : "UPDATE\\tt\\tSET\\tcard=\'S3\' " } ] }',
    ),
    (ROWS, '{ "id" : 1 , "card":"S3" , "m" : { "a" : [ 1 ] } }'),
    (Layout(Content.ROWS, "csv", "ks.t", columns=("id", "card", "ck")), '1 , "S3" , 2 \n'),
]
NOISE = [
    *"()[]{},;:.?'\"=\\#\udcff",
    "--",
    "/*",
    "$$",
    "%s",
    "null",
    "insert",
    "delete",
    "json",
    "if",
    "[" * 400,
]


def mangled(text, chance, changes):
    pieces = text.replace("S3", SECRET).split(" ")
    for _ in range(chance.randint(1, changes)):
        at = chance.randrange(len(pieces) + 1)
        pieces[at : at + chance.choice([0, 1, 1, 99])] = chance.choice([[], [chance.choice(NOISE)]])
    return " ".join(pieces)


@pytest.mark.parametrize(("layout", "text"), RECORDS)
def test_any_text_is_redacted_and_searched(layout, text):
    (planner := SplitPlanner(Schema())).scan_text("schema", SCHEMA, 0)
    options = {"ks.t": TableOptions(exclude=("card",)), "ks.vault": TableOptions(ignore=True)}
    exclusions = Exclusions(planner.schema, options)
    erasure, chance = (
        Erasure(planner.schema, planner.schema.tables["ks.t"], lambda _: True),
        random.Random(text),
    )
    changes = 1 if layout.columns else 2  # Two could move a value into another field.
    for _ in range(150):
        given = Reject(
            "f", 1, 1, f"found '{SECRET}'", mangled(text, chance, changes), Origin(layout, 1, 1, 0, "ks")
        )
        left = redacted(given, layout, exclusions)
        assert SECRET not in left.text, given.text
        assert redacted(left, layout, exclusions) == left == Reject.from_json(left.to_json()), given.text
        assert len((erasure.apply(given, layout).kept or given).text) <= len(given.text) + 20
