"""Files as people save them give the clean file's log, or a message that names the cause."""

import pytest

from cdclog import InputError
from tests.support.reading import read

SCHEMA = "CREATE TABLE ks.t (k int PRIMARY KEY, v text, w text) WITH cdc = {'enabled': true};"
CLEAN = 'k,v,w,cdc$writetime\n1,"a, b",c,1772000000000000\n'


@pytest.mark.parametrize(
    "text",
    [
        'k, v, w, cdc$writetime\n1, "a, b", c, 1772000000000000\n',
        'k, v, w, cdc$writetime\n1,"a, b", c, 1772000000000000\n',
        'k,v,w,cdc$writetime\n1.0,"a, b",c,1772000000000000.0\n',
    ],
)
def test_the_same_log(text):
    assert read(SCHEMA, {"t.csv": text}).log() == read(SCHEMA, {"t.csv": CLEAN}).log()


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("t.csv", CLEAN.replace("1772000000000000", "9007199254740993.0"), "2:12: column cdc"),
        ("t.jsonl", '// exported today\n{"k": 1}\n', "1:1: the JSON is broken"),
        ("notes.txt", "dear reader", "1:1: 'dear' starts no CQL statement"),
        ("t.cql", "UPDATE ks.t SET v 'a' WHERE k = 1", "1:19: expected '='"),
    ],
)
def test_an_error(name, text, cause):
    with pytest.raises(InputError, match=f"{name}:{cause}"):
        read(SCHEMA, {name: text})
