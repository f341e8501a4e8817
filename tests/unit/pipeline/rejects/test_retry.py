import csv
import io
import json
from datetime import UTC, datetime
from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import cdclog
from cdclog import times
from cdclog.sources.rejects import source
from tests.support.exports import records_jsonl
from tests.support.quarantine_site import parquet

ADD = "ALTER TABLE shop.orders ADD size int;"
FAR = 4_000_000_000_000_000
STRICT = 'max_future = "1h"'


def put(id_, column="size", value=5):
    return f"INSERT INTO shop.orders (id, {column}) VALUES ({id_}, {value});\n"


def places(site, run):
    """The input and the line of each mutation that the run stored."""
    files = site.root.glob(f"tables/**/writes*/**/run-{run}-*/*.parquet")
    rows = [row for file in files for row in pq.read_table(file).to_pylist()]
    with site.open() as warehouse:
        located = ((warehouse.state.offsets.input_of(run, row["statement"]), row["line"]) for row in rows)
        return sorted((found.location, line) for found, line in located)


def test_a_retry_keeps_the_place_the_keyspace_and_the_timestamp_of_a_file_that_is_gone(site):
    script = (
        "USE shop;\n"
        "INSERT INTO orders (id, qty) VALUES (1, 1);\n"
        "INSERT INTO orders (id, qty,\n size) VALUES (1, 2, 5);\n\n"
        "  INSERT INTO orders (id, size) VALUES (2, 6);\n"
        "INSERT INTO orders (id, size) VALUES (3,\n 'x');\n"
        "INSERT INTO orders (id, qty) VALUES (1, 3);\n"
    )
    site.run("a.cql", script)
    [(last,)] = site.rows("writetime(qty)")
    (file := site.folder / "a.cql").unlink()
    site.alter(ADD)

    summary = site.retry()

    assert (summary.retried, summary.rejected, summary.skipped) == (3, 1, [])
    # Statements are 2 microseconds apart, so the later write of qty still wins.
    assert site.rows("id", "qty", "size", "writetime(size)") == [(1, 3, 5, last - 6), (2, None, 6, last - 4)]
    assert places(site, summary.runs[0].run) == [(str(file), 3), (str(file), 6)]
    [left] = site.rejects()
    assert (left["file"], left["line"], left["column"]) == (str(file), 8, 2)
    assert "'x'" in left["cause"]
    assert (site.retry().rejected, len(site.rejects())) == (1, 1)


LATE_INPUTS = {
    "a.csv": (f"qty;id;at\n7;1;{FAR}\n7;2;1700000000000000\nNIL;3;{FAR}\n8;4;{FAR}", [2, 4, 5]),
    "a.json": (
        f'[{{"id": 1, "qty": 7,\n"at": {FAR}}}, {{"id": 2, "qty": 7, "at": 1700000000000000}},\n'
        f'{{"id": 3, "at": {FAR}}}, {{"id": 4, "qty": 8, "at": {FAR}}}]',
        [1, 3, 3],
    ),
    "a.parquet": (
        parquet(
            id=[1, 2, 3, 4],
            qty=[7, 7, None, 8],
            at=pa.array([FAR, 1700000000000000, FAR, FAR], pa.timestamp("us", "UTC")),
        ),
        [1, 3, 4],
    ),
    "a.jsonl": (
        records_jsonl(
            *(
                {"cql": "INSERT INTO orders (id, qty) VALUES (?, ?)", "values": [id_, qty], "at": at}
                for id_, qty, at in ((1, 7, FAR), (2, 7, 1700000000000000), (3, None, FAR), (4, 8, FAR))
            )
        ),
        [1, 3, 4],
    ),
}


@pytest.mark.parametrize("name", LATE_INPUTS)
def test_a_retry_reads_with_the_first_layout_and_options_and_todays_settings(site, name):
    content, lines = LATE_INPUTS[name]
    site.configure(STRICT)
    site.run(name, content, table="shop.orders", timestamp_column="at", null_marker="NIL")
    (site.folder / name).unlink()
    site.configure('null_marker = "7"\nformat = "cql"')

    summary = site.retry()

    assert (summary.retried, site.rejects()) == (3, [])
    assert site.rows("id", "qty", "writetime(qty)") == [
        (1, 7, FAR),
        (2, 7, 1700000000000000),
        (3, None, None),
        (4, 8, FAR),
    ]
    assert places(site, summary.runs[0].run) == [(str(site.folder / name), line) for line in lines]


def test_a_parquet_row_keeps_its_types_and_holds_no_other_row(site):
    site.alter("ALTER TABLE shop.orders ADD (seen timestamp, photo blob);")
    site.configure(STRICT)
    seen = datetime(2024, 1, 2, 3, 4, 5, 678000, UTC)
    columns = {"note": pa.array(["neighbour", "own"]).dictionary_encode(), "photo": [b"", b"\xff"]}
    content = parquet(id=[1, 2], seen=[seen] * 2, **columns, **{"cdc$writetime": [times.now(), FAR]})
    site.run("a.parquet", content, table="shop.orders")
    assert "neighbour" not in site.quoted()

    site.configure("")
    site.retry()

    assert site.rows("id", "note", "photo", "seen")[1] == (2, "own", b"\xff", seen)


def test_rejects_of_other_options_or_too_many_for_one_run_take_several(site):
    site.run("a.cql", put(1) + put(2) + put(3))
    site.run("b.cql", put(4), snapshot=True)
    site.alter(ADD)

    with mock.patch.object(source, "MAX_REJECTS", 2):
        summary = site.retry()

    tables = [run.tables["shop.orders"] for run in summary.runs]
    assert [(table.logged, table.unlogged) for table in tables] == [(2, 0), (1, 0), (0, 1)]
    assert site.rejects() == []


def test_a_retried_log_row_completes_its_cdc_batch(site):
    row = {
        "cdc$stream_id": "0x" + "00" * 15 + "01",
        "cdc$time": "04afc000-833b-11ee-8000-000000000001",
        "id": 1,
    }
    first = row | {"cdc$batch_seq_no": 0, "cdc$operation": 1, "qty": 4, "cdc$end_of_batch": None}
    second = row | {"cdc$batch_seq_no": 1, "cdc$operation": 1, "size": 5, "cdc$end_of_batch": True}
    site.run("log.json", records_jsonl(first, second), table="shop.orders")
    site.alter(ADD)
    assert site.rows("id") == []

    site.retry()

    assert (site.rows("id", "qty", "size"), site.rejects()) == ([(1, 4, 5)], [])


class Killed(BaseException):
    pass


@pytest.mark.parametrize(
    "step",
    [
        "cdclog.pipeline.runner.publish",
        "cdclog.pipeline.publish.summarise",
        "cdclog.pipeline.publish.clean_up",
        "cdclog.pipeline.rejects.editing._restate",
        "cdclog.pipeline.report.write_report",
    ],
)
def test_a_killed_retry_loses_nothing_and_repeats_nothing(site, step):
    site.run("a.cql", put(1) + put(2, "colour"))
    site.alter(ADD)

    with mock.patch(step, side_effect=Killed), pytest.raises(Killed):
        site.retry()
    assert site.texts().count(put(2, "colour").strip()) == 1
    assert (put(1).strip() in site.texts()) == (site.rows("id") == [])
    site.retry()

    assert site.texts() == [put(2, "colour").strip()]
    assert len(cdclog.show("shop.orders", **site.at)) == 1
    status = cdclog.status(**site.at)
    assert [run.summary.rejected for run in status.runs_with_rejects] == [1]
    assert sum(t.duplicates for run in status.runs if run.summary for t in run.summary.tables.values()) == 0


def test_what_cannot_be_retried_stays_and_the_command_says_why(site):
    site.run("old.cql", put(1))
    site.as_format_7()
    site.run("header.csv", "id,colour\n1,red\n", table="shop.orders")
    site.run("vault.csv", "id,qty\n1,x\n", table="shop.vault")
    site.configure(STRICT)
    bounds = (f"a,2024-01-01,{n},{op},{FAR}\n" for n, op in ((1, "start_inclusive"), (5, "end_inclusive")))
    site.run("range.csv", "site,day,n,cdc$operation,cdc$writetime\n" + "".join(bounds), table="shop.visits")
    site.configure("")
    site.alter(ADD + "DROP TABLE shop.vault;")
    before = site.rejects()

    code, printed = site.command("rejects", "retry")

    assert (code, site.rejects()) == (0, before)
    lines = printed.splitlines()
    assert lines[0] == "Retried 0 rejects."
    wanted = {
        "old.cql": "earlier release",
        "header.csv": "whole file",
        "vault.csv": "no table",
        "range.csv": "range",
    }
    for line, (file, reason) in zip(lines[1:], wanted.items(), strict=True):
        assert f"{file}:" in line
        assert reason in line.partition(": ")[2]
        assert "dismiss" in line


def test_selectors_choose_and_dry_runs_change_nothing(site, monkeypatch):
    (site.folder / "b.cql").write_text(put(2))
    (site.folder / "c.cql").write_text(put(3))
    first = site.run("a.cql", put(1)).run
    second = cdclog.run([site.folder / "b.cql", site.folder / "c.cql"], on_error="quarantine", **site.at).run
    site.alter(ADD)
    monkeypatch.chdir(site.folder)

    assert site.command("rejects", "retry", "--dry-run") == (0, "Would retry 3 rejects.\n")
    assert site.command("rejects", "dismiss", "--all", "--dry-run") == (0, "Would dismiss 3 rejects.\n")
    assert [len(site.rejects(**by)) for by in ({}, {"run": second}, {"run": first, "file": "b.cql"})] == [
        3,
        2,
        0,
    ]
    assert "Retried 1 reject, of which 0 failed" in site.command("rejects", "--file", "b.cql", "retry")[1]
    assert site.command("rejects", "dismiss", "--run", first) == (0, "Dismissed 1 reject.\n")

    assert (site.texts(), site.rows("id")) == ([put(3).strip()], [(2,)])
    status = site.command("status")[1]
    assert ("a.cql:1" in status, "b.cql:1" in status, "c.cql:1" in status) == (False, False, True)


@pytest.mark.parametrize(
    ("words", "error"),
    [
        (["dismiss"], "give --run or --file, or else --all"),
        (["dismiss", "--all", "--run", 1], "give --run or --file, or else --all"),
        (["list", "--run", 99], "has no run 99"),
    ],
)
def test_wrong_selectors_are_refused(site, words, error):
    code, printed = site.command("rejects", *words)
    assert code == 2
    assert error in printed


def test_every_reject_is_listed_with_its_text(site):
    site.run("a.cql", "".join(map(put, range(1500))).encode() + b"=cmd \xff\x1b;\n")

    listed = list(map(json.loads, site.command("rejects", "--format", "jsonl")[1].splitlines()))
    table = site.command("rejects", "list")[1]
    cells = list(csv.reader(io.StringIO(site.command("rejects", "list", "--format", "csv")[1])))

    assert [reject["text"] for reject in listed] == [
        *(put(n).strip() for n in range(1500)),
        "=cmd \\xff\x1b;",
    ]
    assert "(1,501 rows)" in table
    assert "\x1b" not in table
    assert cells[0] == ["run", "file", "line", "column", "cause", "text"]
    assert cells[-1][-1].startswith("'=cmd")


def test_a_dismissed_reject_is_quoted_nowhere(site):
    site.run("a.cql", put(1, "qty", "'planted'"))
    assert "planted" in (site.root / "reports/run-2.html").read_text()

    assert cdclog.dismiss_rejects(all=True, **site.at) == 1

    assert "planted" not in site.quoted()
    assert cdclog.status(**site.at).runs_with_rejects == []
    assert list((site.root / "rejects").iterdir()) == []


def test_a_damaged_reject_is_named(site):
    site.run("a.cql", put(1))
    [file] = site.root.glob("rejects/*/*")
    file.write_text(file.read_text() + "{\n")
    assert site.command("rejects", "retry") == (
        2,
        f"cdclog: {file}:2: this reject is damaged: delete its line\n",
    )
