"""However a generations export is saved, it gives the same streams, or an error with its file and line."""

import gzip
import re

import pytest

from cdclog import InputError
from cdclog.sources.scylla.generation_import import read_generations
from tests.support.generation_exports import WHEN, cqlsh, dsbulk, ring

CSV = "".join(cqlsh(ring(), header=True))
TIMES, RANGES = dsbulk(ring(), as_json=True)
LINES = f'{{"TIME": "{WHEN}"}}\n{RANGES}\n'
VARIATIONS = {
    "no headers": "".join(cqlsh(ring())),
    "DSBulk": "".join(dsbulk(ring(), as_json=False)),
    "byte order marks": "".join("\ufeff" + text for text in cqlsh(ring(), header=True)),
    "UTF-16 LE": ("\ufeff" + CSV).encode("utf-16-le"),
    "UTF-16 BE": ("\ufeff" + LINES).encode("utf-16-be"),
    "gzip": gzip.compress(CSV.encode()),
    "CR": CSV.replace("\n", ""),
    "empty rows and no last line break": "\n" + CSV.replace("\n", "\n,,\n\n").rstrip("\r\n,"),
    "padding": re.sub(",(?! )", " , ", CSV).replace("\r", " \r"),
    "a set over several lines": CSV.replace(", ", ",\n"),
    "escaped commas": CSV.replace('"', "").replace(", ", "\\, "),
    **{f"delimiter {mark!r}": re.sub(",(?! )", mark, CSV).replace('"', "") for mark in ";\t|"},
    "JSON Lines": LINES,
    "JSON arrays": f"[]\n{TIMES}\n[{','.join(RANGES.splitlines())}]",
    "SELECT JSON": f"\n [json]\n--------\n{LINES}\n---MORE---\n(93 rows)\n",
}


def imported(folder, content):
    (folder / "export").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_generations([str(folder / "export")], 12)


@pytest.mark.parametrize("name", VARIATIONS)
def test_variations(tmp_path, name):
    assert imported(tmp_path, VARIATIONS[name]) == imported(tmp_path, CSV)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f"a,t,{WHEN}\ncafé,t,{WHEN}\n".encode("cp1252"), "2: byte 0xe9 is not UTF-8"),
        ('{"time": 1}\n{\n"café": 1}'.encode("cp1252"), "3: byte 0xe9 is not UTF-8"),
        (CSV.encode("utf-16-le"), "1: this is not UTF-8 text"),
        (CSV[:-40], "95: this field's quote is not closed"),
        (dsbulk(ring(), as_json=False)[1].replace(' \\"', ' "'), "2: this field's quote is not closed"),
        (f"a,t,{WHEN}\r\ra,t,soon\r", "3: 'soon' is not a timestamp"),
        ('{"time": 1}\n5\n', "2: expected a JSON object"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_an_error_names_file_and_line(tmp_path, content, message):
    with pytest.raises(InputError, match=f"export:{message}"):
        imported(tmp_path, content)
