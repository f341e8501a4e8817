"""Which part of a file is new, and what planning costs. No JVM starts."""

import gzip
import json

import pytest

from cdclog.pipeline.plan import plan
from cdclog.sources.files import compression, offsets
from cdclog.sources.splits import MAX_STATEMENT_BYTES
from cdclog.state_store import tables
from tests.support.planning import SCHEMA, consume
from tests.support.scripts import command

ON, OFF, MORE = (f"UPDATE a.t SET v = '{v}' WHERE k = {k};" for k, v in ((0, "on"), (0, "off"), (1, "more")))
BEFORE, AFTER = (f"UPDATE t USING TIMESTAMP {at} SET v = 'a b' WHERE k = 0;" for at in (10, 20))


@pytest.fixture
def deliver(warehouse, tmp_path, caplog):
    """Writes files, or deletes those given as None, and returns the writes that a run reads."""
    (landing := tmp_path / "in").mkdir()

    def deliver(**files):
        caplog.clear()
        for name, text in files.items():
            (landing / name).unlink() if text is None else (landing / name).write_text(text + "\n")
        return consume(warehouse, landing)

    deliver(a_schema=SCHEMA)
    return deliver


@pytest.mark.parametrize("at_once", [False, True])
def test_a_file_is_new_if_the_one_that_it_extends_is_still_there(deliver, caplog, at_once):
    files = {"f1": ON, "f2": OFF, "f3": ON + MORE}
    read = deliver(**files) if at_once else "".join(deliver(**{name: text}) for name, text in files.items())
    assert (read, caplog.messages) == (ON + OFF + ON + MORE, [])
    assert deliver(f3=ON + MORE + OFF) == OFF


def test_it_is_new_too_if_that_one_was_renamed(deliver):
    deliver(f1=ON)
    assert deliver(f1=None, f2=ON + MORE, z_done=ON) == ON + MORE


def test_a_file_that_was_first_seen_empty_is_matched_by_what_it_then_holds(deliver, caplog):
    deliver(f1=ON, f2="")
    assert (deliver(f2=ON + MORE), caplog.messages) == (ON + MORE, [])


def test_a_name_that_is_used_again_holds_a_new_file(deliver):
    assert [deliver(f=text) for text in (ON, OFF, ON + MORE)] == [ON, OFF, ON + MORE]


def test_a_file_grows_in_place_though_a_copy_of_it_stays(deliver):
    deliver(f=ON, f_rotated=ON)
    assert deliver(f=ON + MORE) == MORE


def test_a_file_that_takes_the_name_of_a_renamed_one_is_new(deliver, tmp_path, caplog):
    deliver(f=ON)
    (tmp_path / "in" / "f").rename(tmp_path / "in" / "f.1")
    assert (deliver(f=ON + MORE), "f.1" in caplog.text) == (ON + MORE, True)


def test_rotated_logs_give_each_write_once(deliver):
    deliver(log1=ON, log=OFF)
    assert deliver(log2=ON, log1=OFF + MORE, log="") == MORE


@pytest.mark.parametrize("then", [None, ON + OFF + OFF])
def test_a_failed_run_lends_its_timestamps_to_no_other_file(deliver, warehouse, tmp_path, then):
    (tmp_path / "in" / "f1").write_text(ON)
    plan(warehouse, [str(tmp_path / "in")])
    deliver(f1=then, f2=OFF)
    (file := tmp_path / "in" / ("f1" if then else "f3")).write_text(ON + MORE)
    assert plan(warehouse, [str(file)]).plan.splits[0].clock >= warehouse.state.published().clock


def test_a_script_that_was_consumed_as_it_grew_is_known_again(deliver, warehouse):
    deliver(f1="USE a; TRUNCATE t;")
    deliver(f1=f"USE a; TRUNCATE t; {AFTER}")
    assert (deliver(f2=f"-- again\nUSE a; TRUNCATE t; {AFTER}"), epoch(warehouse)) == (None, 1)


def test_a_script_without_marks_is_known_by_its_bytes(deliver, warehouse):
    deliver(f1=(script := f"USE a; {BEFORE} TRUNCATE t; {AFTER}"))
    warehouse.state._db.change(tables.scripts.delete())  # as after format 1
    assert (deliver(f2=script + MORE), epoch(warehouse)) == (MORE, 1)


def test_a_copy_with_a_closing_comment_is_no_new_file(deliver):
    deliver(f1=ON)
    assert deliver(f2=f"{ON}\n-- done") is None


@pytest.mark.parametrize(("files", "read"), [({"f1": None, "f2": ON + MORE}, MORE), ({"f2": ON}, None)])
def test_an_uncertain_match_is_reported_once_and_names_both_files(deliver, caplog, tmp_path, files, read):
    deliver(f1=ON)
    assert deliver(**files) == read
    [warning] = caplog.messages
    assert all(str(tmp_path / "in" / name) in warning for name in ("f1", "f2"))
    assert (deliver(), caplog.messages) == (None, [])


def epoch(warehouse):
    return warehouse.state.published().schema.tables["a.t"].current.epoch


@pytest.mark.parametrize("name", ["f1", "f2"])
@pytest.mark.parametrize(
    ("again", "read"),
    [
        (f"-- again\nUSE a;\n{BEFORE}\nTRUNCATE t;\n{AFTER}", None),
        (f"use a;\r\n{BEFORE}\r\ntruncate /* all of it */ t ;\r\n{AFTER}", None),
        (
            f"-- again\nUSE a;\n{BEFORE}\nTRUNCATE t;\n{AFTER}\nDELETE FROM t WHERE k = 1;",
            "DELETE FROM t WHERE k = 1;",
        ),
        (f"-- again\nUSE a;\n{BEFORE}\nTRUNCATE t;\n{MORE}{AFTER}", MORE + AFTER),
    ],
)
def test_a_script_that_comes_again_does_not_truncate_again(deliver, warehouse, caplog, name, again, read):
    deliver(f1=f"USE a;\n{BEFORE}\nTRUNCATE t;\n{AFTER}")
    assert (deliver(**{name: again}), epoch(warehouse)) == (read, 1)
    assert "no TRUNCATE or DROP is done twice" in caplog.text


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("TRUNCATE a.t;", "-- again\nTRUNCATE a.t;"),
        (f"TRUNCATE a.t; {ON}", f"-- again\nTRUNCATE a.t; {ON}"),
        (f"USE a; TRUNCATE t; {BEFORE} {AFTER}", f"USE a; TRUNCATE t; {BEFORE} {MORE}"),
        (f"USE a; TRUNCATE t; {BEFORE}", f"USE a; TRUNCATE t; {BEFORE.replace('a b', 'a  b')}"),
    ],
)
def test_another_truncate_is_still_done(deliver, warehouse, first, second):
    deliver(f1=first)
    deliver(f2=second)
    assert epoch(warehouse) == 2


def test_statement_records_that_come_again_do_not_drop_again(deliver, warehouse):
    statements = ["USE a", "DROP TABLE t", "CREATE TABLE t (k int PRIMARY KEY, v text)", AFTER]
    records = [json.dumps({"cql": statement}) for statement in statements]
    deliver(f1="\n".join(records))
    assert deliver(f2="\r\n".join([*records, more := json.dumps({"cql": BEFORE})])) == more
    assert warehouse.state.published().schema.tables_created == 2


def test_each_statement_can_be_traced_to_its_file(warehouse, tmp_path):
    files = [tmp_path / "1.cql", tmp_path / "2.cql.gz"]
    files[0].write_text(SCHEMA + ON + "USE a;" + OFF)
    files[1].write_bytes(gzip.compress(MORE.encode()))
    run = plan(warehouse, list(map(str, files)))
    warehouse.state.offsets.record_inputs(run.id, run.plan.inputs())
    found = [
        warehouse.state.offsets.input_of(run.id, split.first_statement).location for split in run.plan.splits
    ]
    assert found == [str(files[0]), str(files[0]), str(files[1])]


@pytest.mark.parametrize(
    "text", [b"UPDATE t SET v = '", b"UPDATE nothing SET v = 1;"], ids=["plan", "ingest"]
)
def test_a_failed_run_keeps_no_unpacked_input_and_stops_unpacking_at_the_limit(tmp_path, monkeypatch, text):
    filler = gzip.compress(b"x" * MAX_STATEMENT_BYTES) * 20 * text.endswith(b"'")
    (tmp_path / "1.cql.gz").write_bytes(gzip.compress((SCHEMA + ON).encode()))
    (tmp_path / "2.cql.gz").write_bytes(gzip.compress(text) + filler)
    real, sizes = compression.plain_blocks, []
    monkeypatch.setattr(compression, "plain_blocks", lambda at: (sizes.append(len(b)) or b for b in real(at)))

    code, _, err = command("run", tmp_path / "*.gz", "--warehouse", tmp_path / "w")

    assert (code, "2.cql.gz:1:" in err) == (2, True)
    assert 0 < sum(sizes) < 3 * MAX_STATEMENT_BYTES
    assert not [path for path in (tmp_path / "w" / "staging").rglob("*") if path.is_file()]


def test_the_work_of_planning_a_file_does_not_grow_with_the_others(warehouse, tmp_path, monkeypatch):
    real, tried, steps = offsets._digests, [], []
    monkeypatch.setattr(
        offsets,
        "_digests",
        lambda stream, lengths: tried.append(len(lengths)) or real(stream, lengths),
    )
    with warehouse.state._db.connect() as connection:  # The pool has no other.
        connection.connection.set_progress_handler(lambda: steps.append(1), 10)
    (tmp_path / "schema.cql").write_text(SCHEMA)
    consume(warehouse, tmp_path / "schema.cql")
    work = []
    for batch, count in enumerate((100, 30, 600, 30)):
        (folder := tmp_path / str(batch)).mkdir()
        for n in range(count):
            (folder / f"{n}.cql").write_text(
                f"UPDATE a.t SET v = '{batch} {n} {'x' * (50 + n * 600 // count)}' WHERE k = 0;"
            )
        tried.clear()
        steps.clear()
        consume(warehouse, folder)
        work.append((sum(tried) / count, len(steps) / count))
    # The first batch fills the list of waiting files, which is bounded.
    assert all(later < 1.5 * first for one in work[2:] for later, first in zip(one, work[1], strict=True))
