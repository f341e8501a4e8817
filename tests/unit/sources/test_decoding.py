"""Which encodings are read, and how the others are refused."""

import gzip

import pytest

from cdclog import InputError, decoding
from cdclog.sources.files.compression import TruncatedFileError, needs_copy, open_plain
from tests.support.reading import read
from tests.support.scripts import project

SCHEMA = "CREATE TABLE ks.t (k int PRIMARY KEY, v text) WITH cdc = {'enabled': true};"
TEMPLATES = {
    "in.csv": "k,v\n%d,é😀\n",
    "in.jsonl": '{"k": %d, "v": "é😀"}\n',
    "in.cql": "INSERT INTO ks.t (k, v) VALUES (%d, 'é😀');\n",
}
ENCODINGS = ["utf-8", "utf-16-le", "utf-16-be"]


@pytest.mark.parametrize("name", TEMPLATES)
@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_concatenated_files_with_byte_order_marks(name, encoding, compress):
    data = "".join("\ufeff" + TEMPLATES[name] % k for k in (1, 2)).encode(encoding)
    assert project(read(SCHEMA, {name: compress(data)}).log(), "k", "v") == [(1, "é😀"), (2, "é😀")]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"k,v\n1,caf\xe9\n", "2:3: column v: byte 0xe9 is not UTF-8"),
        ("\ufeffk,v\n".encode("utf-32-le"), "1:1: this is not UTF-8 text"),
        ("k,v\n".encode("utf-16-be"), "1:1: this is not UTF-8 text"),
        ("k,v\n1,\ud880x\n".encode("utf-16", "surrogatepass"), "1:1: this UTF-16 text is broken"),
    ],
)
def test_other_encodings_are_refused(data, message):
    with pytest.raises(InputError, match=f"in.csv:{message}"):
        read(SCHEMA, {"in.csv": data})


@pytest.mark.parametrize("data", [b"", b"\xff", b"\xef\xbb\xbfk,v\n", b"\xe9,v\n"])
def test_utf8_is_read_in_place_with_its_offsets(tmp_path, data):
    (tmp_path / "in").write_bytes(data)
    with open_plain(str(tmp_path / "in")) as stream:
        assert (needs_copy(stream), stream.read()) == (False, data)


def test_half_a_utf16_unit_may_still_be_being_written(tmp_path):
    (tmp_path / "in").write_bytes("k,é".encode("utf-16")[:-1])
    with pytest.raises(TruncatedFileError), open_plain(str(tmp_path / "in")) as stream:
        stream.read()


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_small_file_loses_its_mark_and_gets_universal_newlines(encoding):
    assert decoding.file_text("\ufeffa\r\né\r".encode(encoding)) == "a\né\n"
