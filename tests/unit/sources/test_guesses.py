"""What a file leaves open is inferred only if its contents settle it. Otherwise the user is told."""

import gzip

import pytest

from cdclog import InputError
from cdclog.options import RunOptions
from cdclog.sources import splits
from tests.support.exports import parquet_of, records_jsonl
from tests.support.reading import read
from tests.support.scripts import project

TEXTS = "id text PRIMARY KEY, name text"
PEOPLE = "id int PRIMARY KEY, town text, age int"


def reading(columns, content, /, name="in.csv", **options):
    given = vars(RunOptions().overridden(**options))
    return read(f"CREATE TABLE ks.t ({columns}) WITH cdc = {{'enabled': true}};", {name: content}, **given)


def rows(columns, content, /, *names, said=None, **options):
    """`said` is part of a warning about a line of the file. Without it, there may be none."""
    found = reading(columns, content, **options)
    warnings = [warning for warning in found.warnings if warning.startswith("/")]
    assert any(said in warning for warning in warnings) if said else not warnings, warnings
    return project(found.log(), *names)


def refusal(columns, content, /, **options):
    with pytest.raises(InputError) as caught:
        reading(columns, content, **options)
    return str(caught.value)


@pytest.mark.parametrize(
    ("columns", "text", "expected", "said"),
    [
        (TEXTS, "a,x (1; 2; 3)\nb,y\n", [("a", "x (1; 2; 3)"), ("b", "y")], "no header"),
        (TEXTS, "a\tone, two, three\nb\tfour\n", [("a", "one, two, three"), ("b", "four")], "no header"),
        (TEXTS, "a\tSmith, J\nb\tLee, K\n", [("a", "Smith, J"), ("b", "Lee, K")], "no header"),
        (TEXTS, "a,b\tc\n", [("a,b", "c")], "',' fits too"),
        (TEXTS, "a,b\tc\nd,e\n", [("a", "b\tc"), ("d", "e")], "no header"),
        (TEXTS, 'a,"b\tc"\n', [("a", "b\tc")], "no header"),
        (TEXTS, "a,b;c\n", [("a", "b;c")], "';' fits too, and would give id = 'a,b', name = 'c'"),
        (TEXTS, "a;b,c\nd;e\n", [("a", "b,c"), ("d", "e")], "no header"),
        (TEXTS, 'a,"two\nlines ""b"""\nc,d\n', [("a", 'two\nlines "b"'), ("c", "d")], "no header"),
        ("id int PRIMARY KEY, name text", "1,a\tb\n", [(1, "a\tb")], "no header"),
        ("id int PRIMARY KEY, name double", "1;2,5\n", [(1, 2.5)], "no header"),
    ],
)
def test_the_delimiter_gives_the_width_of_the_table(columns, text, expected, said):
    assert rows(columns, text, "id", "name", said=said) == expected


@pytest.mark.parametrize("again", ['"id","name"', "ID,Name", "name,id"])
def test_a_header_that_comes_again_is_no_row(again):
    assert "in.csv:3:1: this is the header again" in refusal(TEXTS, f"id,name\na,b\n{again}\nc,d\n")


def test_a_header_under_what_may_be_rows():
    text = "Report,March\nid,name\na,b\n"
    assert "in.csv:2:1: this names the columns" in refusal(TEXTS, text)
    assert rows(TEXTS, text, "id", header=True, said="title") == [("a",)]
    assert rows(f"{TEXTS}, z text", "a,,\nb,name,z\n", "id", said="no header") == [("a",), ("b",)]


def test_a_printed_table_inside_a_field_is_text():
    assert rows(TEXTS, 'id,name\na,"x | y\n--+--\n"\n', "name") == [("x | y\n--+--\n",)]


def test_spaces_after_the_delimiter_are_padding_if_numbers_have_them_too():
    assert rows(PEOPLE, '1, 30, "Oslo, N"\n2, 5, Rome\n', "town", said="no header") == [
        ("Oslo, N",),
        ("Rome",),
    ]
    assert rows(TEXTS, "a, b\n", "name", said="no header") == [(" b",)]


def test_a_delimiter_that_is_given_is_used():
    assert rows(TEXTS, "a,b;c\n", "id", "name", delimiter=";", columns="id,name") == [("a,b", "c")]
    assert rows(TEXTS, "id^name\na,b^c\n", "id", "name", delimiter="^") == [("a,b", "c")]
    assert rows(TEXTS, "a\tb\n", "id", "name", delimiter="\\t", columns=["id", "name"], header=False) == [
        ("a", "b")
    ]
    assert "one ASCII character" in refusal(TEXTS, "a,b\n", delimiter="::")


@pytest.mark.parametrize(
    ("columns", "text"),
    [
        ("id text PRIMARY KEY", "a,b\n"),
        ("id text PRIMARY KEY", "a\tb\n"),
        (f"{TEXTS}, z text", "a\tb, c, d\n"),
    ],
)
def test_too_many_or_too_few_fields_never_end_up_in_the_key(columns, text):
    assert "give --columns or --delimiter" in refusal(columns, text)


def test_a_file_without_a_header_shows_its_first_row_in_the_assumed_columns():
    said = "in.csv:1: with no header, this is read as id = '1', age = '30', town = '7'"
    assert rows(PEOPLE, "1,30,7\n", "age", "town", said=said) == [(30, "7")]
    assert rows(PEOPLE, "1,30,7\n", "age", "town", columns="id,town,age") == [(7, "30")]


@pytest.mark.parametrize("header", ["user_id,full_name", "User ID,Customer", "userId,fullName", "code,name"])
def test_a_header_of_other_names_is_no_row(header):
    text = f"{header}\nu1,Ann\n"
    assert "--no-header" in refusal(TEXTS, text)
    assert "--no-header" in refusal(TEXTS, text, columns="id,name")
    assert rows(TEXTS, text, "id", "name", header=True, said="as id") == [("u1", "Ann")]
    assert rows(TEXTS, text, "id", "name", header=True, columns="id,name") == [("u1", "Ann")]
    assert len(rows(TEXTS, text, "id", header=False, columns="id,name")) == 2


@pytest.mark.parametrize(
    "text", ["id1,name1\n", "id_a,name_a\nid_b,name_b\n", "ann,nate\n", "pen_name,Ann\n"]
)
def test_rows_that_resemble_names_are_rows(text):
    expected = [tuple(line.split(",")) for line in text.split()]
    assert rows(TEXTS, text, "id", "name", said="no header") == expected


@pytest.mark.parametrize(
    ("text", "options", "said"),
    [
        ("person,town,age\n1,Oslo,30\n", {"columns": "id,town,age"}, "skipped as a header"),
        ("person,town,age\n1,Oslo,30\n", {"header": True}, "'person' as id"),
        ("a;b;c;d\nx;1;Oslo;30\n", {"header": True, "columns": "_,id,town,age"}, None),
        ("1,Oslo,x,y,30\n", {"columns": "id,town,,-,age"}, None),
        ("id,age,town\n1,Oslo,30\n", {"header": True, "columns": "ID, Town, Age"}, None),
    ],
)
def test_columns_rename_and_skip_fields(text, options, said):
    assert rows(PEOPLE, text, "id", "town", "age", said=said, **options) == [(1, "Oslo", 30)]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ("id,tonw,age", "did you mean town?"),
        ("id,town", "3 fields, not the 2"),
        ("_,town,age", "id is missing"),
    ],
)
def test_wrong_columns_are_refused(columns, message):
    assert message in refusal(PEOPLE, "1,Oslo,30\n", columns=columns)


@pytest.mark.parametrize(
    ("text", "value", "said"),
    [
        ("id,name\na,\\\\nas01\n", "\\\\nas01", "'\\nas01' with --format cqlsh"),
        ("id,name\r\na,x\\\\ny\r\n", "x\ny", "with --format csv"),
        ('id,name\r\na,"\\\\nas01, 5"" disk"\r\n', '\\\\nas01, 5" disk', None),
        ('"id","name"\r\n"a","\\\\nas01"\r\n', "\\\\nas01", "with --format csv"),
        ("name,id\n\\\\server\\share,a\n", "\\\\server\\share", None),
        ('id,name\na,"C:\\dir, D:\\"\n', "C:\\dir, D:\\", None),
        ('id,name\na,"C:\\dir\nand more"\n', "C:\\dir\nand more", None),
        ("a,C:\\\n", "C:\\", "no header"),
        ('a,5" C:\\dir\n', '5" C:\\dir', "no header"),
        ('id,name\na,say \\"hi\\"\\\\n\n', 'say "hi"\n', None),
    ],
)
def test_backslashes_are_escapes_only_where_the_file_fits_that(text, value, said):
    assert rows(TEXTS, text, "name", said=said) == [(value,)]


def test_a_backslash_before_a_delimiter_is_a_bad_record_for_cqlsh_on_python_3_9():
    assert "in.csv:2:" in refusal(TEXTS, "id,name\na\\,b,c\n", format="cqlsh-py39")


def test_a_backslash_far_into_a_file_counts(monkeypatch):
    monkeypatch.setattr(splits, "SPLIT_BYTES", 2**18)
    filler = f"b,{'x' * 50_000}\n" * 25
    assert rows(TEXTS, f"{filler}a,C:\\dir\n", "name", said="no header")[-1] == ("C:\\dir",)
    message = refusal(TEXTS, f"name,id\n{filler}x\\\\ny,a\n")
    assert "in.csv:27:1: this backslash may be an escape: give --format" in message


@pytest.mark.parametrize(
    ("format_", "content", "message"),
    [
        ("csv", "USE ks; TRUNCATE t;\n", "no header names the columns"),
        ("csv", parquet_of({"id": ["a"]}), "a Parquet file"),
        ("json", '{"cql": "DELETE FROM', "JSON"),
        ("cql", "id,name\na,b;\n", "starts no CQL statement"),
    ],
    ids=["csv of cql", "csv of parquet", "json", "cql"],
)
def test_a_given_format_is_not_second_guessed(format_, content, message):
    if format_ == "json":
        assert message in reading(TEXTS, content, format=format_).warnings[0]
    else:
        assert message in refusal(TEXTS, content, format=format_)


BLOBS = "id int PRIMARY KEY, note text, b blob"


@pytest.mark.parametrize("name", ["a.csv", "output-000001.csv"])
@pytest.mark.parametrize("options", [{}, {"format": "dsbulk"}])
def test_blobs_have_one_encoding_in_a_column_whatever_other_columns_hold(name, options):
    text, said = "id,note,b\n1,at 0x1f,aGk=\n2,,AAAA\n3,,0x1f\n", None if options else "Base64"
    assert rows(BLOBS, text, "b", name=name, said=said, **options) == [
        ("0x6869",),
        ("0x000000",),
        ("0xd31d5f",),
    ]
    assert rows(BLOBS, "id,b\n1,0x1f\n2,0x00ff\n", "b", name=name, **options) == [("0x1f",), ("0x00ff",)]
    assert "hex digits" in refusal(BLOBS, "id,b\n1,0x1f\n2,0x00ff\n3,NULL\n", name=name, **options)


def test_blobs_that_may_be_hex_or_base64():
    assert "need 0x" in refusal(BLOBS, "id,b\n1,deadbeef\n2,null\n3,cafe\n")
    text = records_jsonl({"id": 1, "b": "cafe"})
    assert "dsbulk-json" in refusal(BLOBS, text, name="a.json")
    assert rows(BLOBS, text, "b", name="output-1.json", said="Base64") == [("0x71a7de",)]
    assert rows(BLOBS, text, "b", name="a.json", format="dsbulk-json") == [("0x71a7de",)]
    nested = records_jsonl({"id": 1, "b": {"0x1f": "AAAA", "z": "aGk="}})
    found = rows("id int PRIMARY KEY, b map<text, blob>", nested, "b", name="a.json", said="Base64")
    assert found == [({"0x1f": "0x000000", "z": "0x6869"},)]


DATES = "id int PRIMARY KEY, day date, at timestamp"
WRITERS = {
    "in.csv": lambda days: "id,day\n" + "".join(f"{n},{day}\n" for n, day in enumerate(days)),
    "in.csv.gz": lambda days: gzip.compress(WRITERS["in.csv"](days).encode()),
    "in.jsonl": lambda days: records_jsonl(*({"id": n, "day": day} for n, day in enumerate(days))),
    "in.parquet": lambda days: parquet_of({"id": range(len(days)), "day": days}),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_column_has_one_date_order_however_late_it_shows(name, monkeypatch):
    monkeypatch.setattr(splits, "SPLIT_BYTES", 64)
    write, early = WRITERS[name], ["01/02/2026"] * 20
    for last, first, said in (("13.02.2026", "2026-02-01", "day"), ("2/13/2026", "2026-01-02", "month")):
        found = rows(DATES, write([*early, last]), "day", name=name, said=f"with the {said} first")
        assert found == [(first,)] * 20 + [("2026-02-13",)]
    assert "give --date-order" in refusal(DATES, write(early), name=name)
    assert rows(DATES, write(early), "day", name=name, date_order="mdy") == [("2026-01-02",)] * 20
    mixed = write(["13/02/2026", *early, "02/13/2026"])
    assert "has the day first in '13/02/2026'" in refusal(DATES, mixed, name=name)
    assert "its month would be 13" in refusal(DATES, mixed, name=name, date_order="dmy")


def test_slashes_that_json_escapes():
    text = WRITERS["in.jsonl"](["01/02/2026", "13/02/2026"]).replace("/", "\\/")
    assert rows(DATES, text, "day", name="in.jsonl", said="day first")[0] == ("2026-02-01",)


def test_the_date_order_holds_for_bound_values():
    record = records_jsonl(
        {"cql": "UPDATE ks.t SET day = ? WHERE id = 1", "values": ["01/02/2026"], "timestamp": "01/02/2026"}
    )
    assert rows(DATES, record, "day", name="in.jsonl", date_order="dmy") == [("2026-02-01",)]


def test_each_column_has_its_own_date_order():
    text = (
        "id,day,at,when\n1,13/04/2026,04/13/2026 8:00,14.04.2026\n2,01/02/2026,01/02/2026 8:00,02.05.2026\n"
    )
    found = reading(DATES, text, timestamp_column="when").state()
    assert project(found, "day", "at")[1] == ("2026-02-01", "2026-01-02 08:00:00.000Z")


NUMBERS = "id int PRIMARY KEY, x double, n int"


@pytest.mark.parametrize(
    ("cells", "options", "expected", "said"),
    [
        (["1,5", "-0,25", "3"], {}, [1.5, -0.25, 3], None),
        (["1,234", "1.234", "1.234,5"], {}, [1.234, 1234, 1234.5], "and a decimal comma"),
        (["1,234", "2.5"], {}, [1234, 2.5], "and a decimal point"),
        (["1.234"], {}, [1.234], "give --decimal-mark comma"),
        (["1.234"], {"decimal_mark": "point"}, [1.234], None),
        (["1,234", "1.234"], {"decimal_mark": "comma"}, [1.234, 1234], None),
    ],
)
def test_a_column_has_one_decimal_mark(cells, options, expected, said):
    text = "id;x\n" + "".join(f"{n};{cell}\n" for n, cell in enumerate(cells))
    assert [float(x) for (x,) in rows(NUMBERS, text, "x", said=said, **options)] == expected


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (
            'id,x\n1,"1,234"\n',
            {},
            "2:3: column x: '1,234' is not a valid double: in CSV, give --decimal-mark",
        ),
        ("id;x\n1;1,5\n2;2.5\n", {}, "2:3: column x: '1,5'"),
        ("id;x\n1;2.5\n", {"decimal_mark": "comma"}, "2:3: column x: this is no number with a decimal comma"),
    ],
)
def test_numbers_that_no_decimal_mark_explains(text, options, message):
    assert message in refusal(NUMBERS, text, **options)


def test_a_whole_number_with_a_point_may_be_thousands():
    assert rows(NUMBERS, "id\tn\n1\t2.000\n", "n", said="--decimal-mark comma") == [(2,)]
    assert rows(NUMBERS, "id;n\n1;2.000\n", "n", said="--decimal-mark comma") == [(2,)]
    assert rows(NUMBERS, "id;n\n1;2.000\n2;1.000.000\n", "n", said="decimal comma") == [(2000,), (10**6,)]
    assert rows(NUMBERS, 'id,n\n1,"1,200"\n', "n", said="between thousands") == [(1200,)]


@pytest.mark.parametrize("name", ["out.txt", "out.csv"])
@pytest.mark.parametrize(
    "text",
    [
        "\n id | name\n----+------\n  a |    b\n\n(1 rows)\n",
        "\r\n id\r\n----\r\n  a\r\n\r\n(1 rows)\r\n",
        "\n@ Row 1\n------+---\n id   | a\n name | b\n",
        "| id | name |\n|---|---|\n| a | b |\n",
    ],
)
def test_a_printed_table_gets_one_message_on_how_to_export(name, text):
    message = refusal(TEXTS, text, name=name)
    assert "COPY ... TO" in message
    assert "\n" not in message


@pytest.mark.parametrize(
    ("type_", "cell", "expected"),
    [
        ("set<text>", "{red, light blue}", ["light blue", "red"]),
        ("set<text>", "['red','blue']", ["blue", "red"]),
        ("set<text>", "[2, 10]", ["10", "2"]),
        ("list<text>", "(f(a,b),http://x,O'Brien,)", ["f(a,b)", "http://x", "O'Brien"]),
        ("list<int>", "{2, '1'}", [2, 1]),
        ("map<text, text>", "{a:b, 'c:': d e}", {"a": "b", "c:": "d e"}),
        ("map<int, frozen<set<int>>>", "[1: '{3, 2}', 2: [4]]", {"1": [2, 3], "2": [4]}),
        ("tuple<int, text>", "[1, a]", [1, "a"]),
        ("vector<int, 2>", "(1, 2)", [1, 2]),
        ("u", "{'b': x y, a: 1}", {"a": 1, "b": "x y"}),
    ],
)
def test_collections_as_copy_from_takes_them(type_, cell, expected):
    schema = f"CREATE TYPE ks.u (a int, b text); CREATE TABLE ks.t (k int PRIMARY KEY, v {type_});"
    assert read(schema, {"in.csv": f'k,v\n1,"{cell}"\n'}, table="ks.t").state() == [{"k": 1, "v": expected}]


@pytest.mark.parametrize("cell", ['{""a b"",c}', "[b'a']", "{a,b]", "{a,b", "{null}"])
def test_collections_that_would_be_misread(cell):
    assert "in.csv:2:3: column v: " in refusal("k int PRIMARY KEY, v set<text>", f'k,v\n1,"{cell}"\n')


STRAY_QUOTES = 'id\tname\n1\t"Heroes\n2\tfoo\n3\t12"\n'


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_quoted_field_whose_lines_could_be_rows(ending):
    assert rows(TEXTS, STRAY_QUOTES.replace("\n", ending), "id", said="in.csv:2: this quote") == [("1",)]
    assert rows(TEXTS, STRAY_QUOTES.replace("\n", ending), "id", format="csv") == [("1",)]
    assert rows(TEXTS, f'id\tname{ending}1\t"two{ending}lines"{ending}', "name") == [(f"two{ending}lines",)]


@pytest.mark.parametrize("header", ["id\tname\n", ""])
def test_tsv_has_no_quotes_or_escapes(header):
    names = ['"Heroes', '"Low" (live)', "a\\tb,c\\", '""', None, '12"']
    text = header + "".join(f"{n}\t{name or ''}\n" for n, name in enumerate(names))
    said = None if header else "no header"
    assert rows(TEXTS, text, "name", format="tsv", said=said) == [(name,) for name in names]
    assert "give --format tsv" in refusal(TEXTS, f'{header}0\ta\n1\t"Low" (live)\n')


def test_a_header_in_other_words_under_columns():
    text, given = "Kunde,Bezeichnung\na,b\n", {"columns": "id,name"}
    assert rows(TEXTS, text, "id", said="id = 'Kunde'", **given) == [("Kunde",), ("a",)]
    assert rows(TEXTS, text, "id", header=True, **given) == [("a",)]
    assert rows(TEXTS, text, "id", header=False, **given) == [("Kunde",), ("a",)]
    assert "give --header" in refusal(PEOPLE, "Nr,Ort\n1,Oslo\n", columns="id,town")


def test_values_are_trimmed_as_the_header_is():
    assert rows(TEXTS, "id  | name\na   | b c \nlong| d\n", "id", "name") == [("a", "b c"), ("long", "d")]
    assert rows(TEXTS, "id,name\na ,b \n", "id", "name") == [("a ", "b ")]


def test_a_rule_under_the_header_is_no_row():
    assert rows(TEXTS, "id,name\r\n--,----\r\na,--\r\n", "id", "name", said="rule") == [("a", "--")]


def test_each_of_concatenated_files_may_have_a_byte_order_mark():
    text = '\ufeffa,b\n\ufeff"c",d\n\ufeffe,f\n'
    assert rows(TEXTS, text, "id", said="no header") == [("a",), ("c",), ("e",)]
    assert rows(TEXTS, 'id,name\na,"b\n\ufeffc"\n', "name") == [("b\n\ufeffc",)]


@pytest.mark.parametrize("space", [" ", "\u00a0", "\u202f"])
def test_spaces_between_thousands(space):
    text = f"id;v\n1;1{space}234,50\n2;12{space}345{space}678\n"
    assert rows("id int PRIMARY KEY, v double", text, "v") == [(1234.5,), (12345678.0,)]
    assert "in.csv:4:3" in refusal("id int PRIMARY KEY, v double", f"{text}3;1{space}234.567\n")


def test_none_is_text_in_a_collection():
    found = reading("id int PRIMARY KEY, v set<text>", 'id,v\n1,"{None,Low}"\n', format="csv")
    assert (project(found.log(), "v"), found.warnings) == ([(["Low", "None"],)], [])


@pytest.mark.parametrize(
    ("type_", "name", "content", "said"),
    [
        ("tuple<int, text>", "in.csv", 'id,v\n1,"(1,None)"\n', "None was read as null"),
        ("timestamp", "in.csv", "id,v\n1,1776075300\n", "look like seconds"),
        ("timestamp", "in.jsonl", '{"id": 1, "v": 1776075300}\n', "look like seconds"),
        ("blob", "in.jsonl", '{"cql": "UPDATE ks.t SET v = ? WHERE id = 1", "values": ["test"]}', "Base64"),
    ],
)
def test_a_value_that_may_mean_something_else(type_, name, content, said):
    assert said in "".join(reading(f"id int PRIMARY KEY, v {type_}", content, name=name).warnings)


def test_a_blob_in_another_notation_is_not_taken_for_base64():
    assert "write 0x and hex digits" in refusal("id int PRIMARY KEY, v blob", "id,v\n1,\\xdeadbeef\n")
