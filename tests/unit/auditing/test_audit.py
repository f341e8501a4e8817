"""An audit finds no fault in a right log, and names the wrong images of concurrent writes."""

import json
import re
from pathlib import Path
from random import Random

import pytest

import cdclog
from cdclog.engine.ring.generations import NewGeneration
from cdclog.engine.ring.streams import vnode_streams
from cdclog.pipeline.generations import add_generations
from cdclog.quality.gx.suite_files import built_in_suites
from cdclog.state_store.store import IMPORTED_ORIGIN
from tests.support import exports, scripts
from tests.support.model import random_scenario, runnable
from tests.support.real_logs import FORMATS, HEADER, SEEDS, TABLE, line, plain_log, time, with_cdc
from tests.support.scripts import START, command

PRE_IMAGES = with_cdc(TABLE, "'preimage': true")


@pytest.fixture
def audit(tmp_path):
    def audit(schema, *contents, name="log.csv", **options):
        (tmp_path / "schema.cql").write_text(schema)
        files = [tmp_path / f"{n}-{name}" for n in range(len(contents))]
        for file, content in zip(files, contents, strict=True):
            file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return cdclog.audit(files, schema=tmp_path / "schema.cql", warehouse=tmp_path / "w", **options)

    return audit


def updates(*pairs):
    """A group for each pre-image and new value, a second apart. None stands for no pre-image."""
    text = HEADER
    for second, (before, after) in enumerate(pairs):
        text += line(second, 0, 0, before, last="") if before else ""
        text += line(second, 1, 0, after, seq=int(bool(before)))
    return text


def findings(summary):
    return {
        rule: [re.search(r"Z: (?:stale: |from the future: )?([^.]*)", text)[1] for text in found]
        for rule, found in summary.findings.items()
    }


@pytest.mark.parametrize("seed", SEEDS)
def test_a_right_log_passes_from_any_moment_on_and_in_any_order(audit, seed):
    scenario, rng = runnable(random_scenario(seed), scripts.time_suffixes), Random(seed)
    columns, rows = plain_log(scenario.cql, open_bounds=seed % 2 == 0)
    since = rng.choice([min, rng.choice])(list(map(scripts.micros, rows)))
    rows = [row for row in rows if scripts.micros(row) >= since]
    rng.shuffle(rows)
    overlapping = (exports.dsbulk_json(columns, part) for part in (rows[:9], rows[min(5, len(rows) - 1) :]))
    summary = audit(scenario.ddl, *overlapping, name="log.json", table="ks.t")
    assert (summary.findings, summary.rows) == ({}, len(rows))


def test_the_report_gives_each_row_of_a_finding_its_file_and_line(audit):
    summary = audit(PRE_IMAGES, updates((None, "v0")), updates((None, "v0"), ("v0", "v1"), ("v0", "v2")))
    assert re.findall(r"(\d-log\.csv:\d+)</td>", Path(summary.report).read_text()) == [
        "1-log.csv:5",
        "1-log.csv:6",
    ]


def test_the_three_orders_of_the_images_page(audit):
    assert audit(PRE_IMAGES, updates((None, "v0"), ("v0", "v1"), ("v1", "v2"))).passed
    assert findings(audit(PRE_IMAGES, updates((None, "v0"), ("v0", "v1"), ("v0", "v2")))) == {
        "no_stale_pre_image": ["the pre-image has v = v0; it should be v1"]
    }
    assert findings(audit(PRE_IMAGES, updates((None, "v0"), ("v2", "v1"), ("v0", "v2")))) == {
        "no_stale_pre_image": ["the pre-image has v = v0; it should be v1"],
        "no_pre_image_from_the_future": ["the pre-image has v = v2; it should be v0"],
    }


def test_a_missing_pre_image_is_stale_and_a_value_from_nowhere_is_neither(audit):
    assert findings(audit(PRE_IMAGES, updates((None, "a"), (None, "b"), ("x", "c")))) == {
        "no_stale_pre_image": ["no pre-image shows v; it should be a"],
        "pre_image_continues_history": ["the pre-image has v = x; it should be b"],
    }


def raced(definition, *changes):
    """The last two changes both read the row before either writes. Returns the schema and the export."""
    schema = (
        "CREATE TYPE ks.pair (a int, b int); "
        f"CREATE TABLE ks.t (k int PRIMARY KEY, {definition}) "
        "WITH cdc = {'enabled': true, 'preimage': 'full', 'postimage': true};"
    )
    writes = [
        f"UPDATE ks.t USING TIMESTAMP {START + 10 * n} SET {c} WHERE k = 0;" for n, c in enumerate(changes)
    ]

    def log(*indexes):
        return plain_log(schema + "".join(writes[n] for n in indexes))

    columns, rows = log(0, 1)
    return schema, exports.select_json(columns, rows + log(0, 2)[1][2:])


@pytest.mark.parametrize(
    ("definition", "changes", "stale", "before", "after"),
    [
        ("v set<int>", ("v = v + {1}", "v = v + {2}", "v = v + {3}"), "[1]", "[1, 2]", "[1, 2, 3]"),
        ("v set<int>", ("v = {1, 2}", "v = v - {2}", "v = v + {3}"), "[1, 2]", "[1]", "[1, 3]"),
        ("v map<int, int>", ("v[1] = 1", "v[1] = 2", "v[3] = 3"), '{"1": 1}', '{"1": 2}', '{"1": 2, "3": 3}'),
        (
            "v pair",
            ("v.a = 1", "v.a = 2", "v.b = 3"),
            '{"a": 1, "b": null}',
            '{"a": 2, "b": null}',
            '{"a": 2, "b": 3}',
        ),
        ("v int, w int", ("v = 1", "v = null", "w = 3"), "1", "null", "null"),
    ],
)
def test_a_race_is_found_in_every_kind_of_column(audit, definition, changes, stale, before, after):
    found = findings(audit(*raced(definition, *changes), name="log.jsonl"))
    assert found.pop("no_stale_pre_image") == [f"the pre-image has v = {stale}; it should be {before}"]
    [post_image] = found.pop("post_image_is_pre_image_plus_delta")
    assert (post_image.endswith(f"it should be {after}"), found) == (True, {})


def test_a_pre_image_that_misses_a_range_delete_is_stale(audit):
    lines = (line(0, 1, 4, "a"), line(1, 5, 3), line(2, 0, 4, "a", last=""), line(2, 1, 4, "b", seq=1))
    assert findings(audit(PRE_IMAGES, HEADER + "".join(lines))) == {
        "no_stale_pre_image": ["the pre-image has v = a; it should be null"]
    }


@pytest.mark.parametrize(
    ("lines", "rule"),
    [
        ([line(0, 1, 0, "a", seq=1)], "sequence_is_dense"),
        ([line(0, 1, 0, "a", last="")], "end_of_batch_is_last"),
        ([line(0, 1, 0, "a")] * 2, "unique_key"),
        ([line(0, 12, 0)], "known_operation"),
        ([line(0, 3, 0, "a")], "cells_fit_operation"),
        ([line(0, 1, 0, "a").replace("-11f1-", "-41f1-")], "time_is_timeuuid"),
        ([line(0, 1, 0, "a", last=""), line(0, 9, 0, "a", seq=1)], "images_follow_options"),
    ],
)
def test_a_malformed_group_is_a_violation_and_not_bad_input(audit, lines, rule):
    assert rule in audit(TABLE, HEADER + "".join(lines)).violations


def test_a_cluster_s_own_habits_are_no_violations(audit):
    lines = (line(0, 2, 1, "a", tail="20fa-e8053e8a076f"), line(1, -3, 1), line(2, -4))
    assert audit(TABLE, HEADER + "".join(lines)).passed
    assert audit(with_cdc(TABLE, "'delta': 'keys'"), HEADER + line(0, 1, 1)).passed


def test_no_rule_of_completeness_counts_as_passed(audit):
    [suite] = (own for own in built_in_suites() if own.name == "completeness")
    rules = {expectation.rule for expectation in suite.expectations}
    assert rules <= audit(TABLE, HEADER + line(0, 2, 1, "a")).not_checked.keys()


def test_streams_are_checked_once_their_generation_is_imported(audit, tmp_path):
    columns, rows = plain_log(f"{TABLE} UPDATE ks.t SET v = 'a' WHERE pk IN (1, 2) AND ck = 0;")
    swapped = [row | {"pk": 3 - row["pk"]} for row in rows]
    summary = audit(TABLE, exports.cqlsh(columns, swapped))
    assert (summary.passed, "not imported" in summary.not_checked["stream_matches_token"]) == (True, True)

    with cdclog.api.open_warehouse(tmp_path / "w", None) as warehouse:
        add_generations(
            warehouse, [NewGeneration(START - 1000, None, vnode_streams(0))], IMPORTED_ORIGIN, True
        )

    assert audit(TABLE, exports.cqlsh(columns, swapped)).violations == {"stream_matches_token": 2}
    summary = audit(TABLE, exports.cqlsh(columns, rows))
    assert (summary.passed, "stream_matches_token" in summary.not_checked) == (True, False)


@pytest.mark.parametrize("name", FORMATS)
def test_the_command_exits_1_and_stores_only_the_report(tmp_path, name):
    columns, rows = plain_log(PRE_IMAGES + "UPDATE ks.t SET v = '<b>' WHERE pk = 0 AND ck = 0;" * 2)
    rows[1]["v"] = "<i>"
    (tmp_path / name).write_bytes(FORMATS[name][0](columns, rows))
    (tmp_path / "schema.cql").write_text(PRE_IMAGES)
    place = ("--warehouse", tmp_path / "w")

    code, out, _ = command("audit", tmp_path / name, "--schema", tmp_path / "schema.cql", *place)

    assert (code, "the pre-image has v = <i>; it should be <b>" in out) == (1, True)
    [report] = (tmp_path / "w" / "reports").iterdir()
    assert "it should be &lt;b&gt;" in report.read_text()
    status = json.loads(command("status", "--format", "json", *place)[1])
    assert (status["tables"], status["runs"]) == ([], [])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (HEADER + line(0, 1, "x"), r"log\.csv:2:\d+: column ck"),
        (HEADER + line(0, 1, 0).replace(time(0), ""), "cdc\\$time cannot be null"),
        ("pk,ck,v\n1,2,a\n", "holds rows, not an export"),
        (HEADER, "has no row"),
    ],
)
def test_what_cannot_be_audited_is_bad_input(audit, content, cause):
    with pytest.raises(cdclog.InputError, match=cause):
        audit(TABLE, content)
