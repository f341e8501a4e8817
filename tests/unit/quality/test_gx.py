"""Great Expectations judges the log: in a Checkpoint, with one pass, and for a user's project too."""

import json
import sys
from unittest import mock

import great_expectations as gx
import pytest
from great_expectations.checkpoint import UpdateDataDocsAction
from great_expectations.data_context.data_context.context_factory import project_manager

from cdclog import InputError
from cdclog.paths import bundled
from cdclog.quality.gx import rules
from cdclog.quality.gx.builtin import validate_log
from cdclog.quality.gx.checkpoint import checkpoints
from cdclog.quality.gx.datasource import Log
from cdclog.quality.gx.project import UserProject
from cdclog.quality.gx.suite_files import BUILT_IN
from cdclog.quality.metrics import Count, RuleMetrics, Sample
from cdclog.quality.results import RuleStatus
from tests.support.planted_faults import changed, valid

ACTION = """
from pathlib import Path
from typing import Literal

from great_expectations.checkpoint import ValidationAction


class NoteAction(ValidationAction):
    type: Literal["note"] = "note"
    file: str

    def run(self, checkpoint_result, action_context=None):
        failed = [own.suite_name for own in checkpoint_result.run_results.values() if not own.success]
        with Path(self.file).open("a") as notes:
            print(checkpoint_result.run_id.run_name, *failed, file=notes)
"""


def validated(folder, evaluate, project=None, **options):
    with checkpoints(str(folder), "run-7", project) as own:
        return validate_log(own, Log(evaluate if callable(evaluate) else lambda: evaluate), **options)


def unusual(validation):
    return {o.rule: o.status for o in validation.outcomes if o.status is not RuleStatus.PASSED}


def stored(folder, suite):
    results = json.loads((folder / f"{suite}.json").read_text())["results"]
    return {result["expectation_config"]["type"]: result for result in results}


def with_stale(violations):
    return {
        "ks.t": valid().metrics()
        + RuleMetrics({"no_stale_pre_image": Count(5, violations, [Sample("Old.")])})
    }


def test_a_valid_log_passes_quietly_in_one_pass_and_each_suite_leaves_its_result(tmp_path, capfd):
    evaluate = mock.Mock(return_value={"ks.t": valid().metrics()})
    validation = validated(tmp_path, evaluate)
    assert (validation.passed, unusual(validation), evaluate.call_count) == (True, {}, 1)
    assert capfd.readouterr() == ("", "")
    assert {file.stem for file in bundled("expectations").glob("*.json")} == {*BUILT_IN, "concurrency"}
    for name in BUILT_IN:
        result = json.loads((tmp_path / f"{name}.json").read_text())
        assert (result["suite_name"], result["success"]) == (name, True)
        assert result["meta"]["checkpoint_id"]
    dense = stored(tmp_path, "grouping")["expect_batch_seq_no_to_be_dense"]["result"]
    assert (dense["element_count"], dense["unexpected_count"]) == (14, 0)


def test_a_violation_fails_its_rule_for_its_table_only(tmp_path):
    faulty = changed("delete", "cdc$batch_seq_no", 2)(valid())
    validation = validated(tmp_path, {"ks.good": valid().metrics(), "ks.bad": faulty.metrics()})
    assert validation.describe() == (
        "ks.bad: grouping.sequence_is_dense: 1 violation in 14: "
        "cdc$batch_seq_no counts a CDC batch's rows from 0, without a gap."
    )
    dense = stored(tmp_path, "grouping")["expect_batch_seq_no_to_be_dense"]
    assert (dense["success"], dense["result"]["element_count"], dense["result"]["unexpected_count"]) == (
        False,
        28,
        1,
    )
    assert dense["result"]["partial_unexpected_list"][0].startswith(
        "cdc$batch_seq_no should be 1. (stream 0x"
    )
    [sample] = dense["result"]["details"]["tables"]["ks.bad"]["samples"]
    assert sample["rows"][sample["offender"]][:2] == ["2", "3"]


def test_a_pass_that_fails_is_tried_once_and_is_no_verdict(tmp_path):
    evaluate = mock.Mock(side_effect=OSError("the disk is gone"))
    with pytest.raises(OSError, match="the disk is gone"):
        validated(tmp_path, evaluate)
    assert evaluate.call_count == 1


def test_a_rule_can_be_left_unchecked_with_a_reason(tmp_path):
    metrics = {"ks.t": changed("ttl post", "w", 0)(valid()).metrics()}
    skipped = ("ttl_in_range", "pre_image_continues_history", "post_image_is_pre_image_plus_delta")
    validation = validated(tmp_path, metrics, not_checked=dict.fromkeys(skipped, "it is unknown"))
    assert validation.passed
    assert unusual(validation) == dict.fromkeys(skipped, RuleStatus.NOT_CHECKED)
    assert validation.lines(RuleStatus.NOT_CHECKED)[0] == "ttl.ttl_in_range: not checked: it is unknown"


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ({}, RuleStatus.FAILED),
        ({"severity": "warning"}, RuleStatus.WARNED),
        ({"mostly": 0.81}, RuleStatus.FAILED),
        ({"mostly": 0.8}, RuleStatus.PASSED),
    ],
)
def test_an_expectation_blocks_warns_or_allows_a_share(tmp_path, arguments, status):
    suite = gx.ExpectationSuite("more", [rules.ExpectPreImagesToNotBeStale(**arguments)])
    validation = validated(tmp_path, with_stale(1), extra_suites=[suite])
    assert validation.outcomes[-1].status is status
    assert validation.passed == (status is not RuleStatus.FAILED)


def test_a_rule_that_no_suite_covers_blocks(tmp_path):
    assert unusual(validated(tmp_path, with_stale(0))) == {"no_stale_pre_image": RuleStatus.ERRORED}


def test_the_callers_own_context_stays_current(tmp_path):
    own = gx.get_context(mode="ephemeral")
    validated(tmp_path, {"ks.t": valid().metrics()})
    assert project_manager.get_current_project() is own


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    context = gx.get_context(mode="file", project_root_dir=tmp_path)
    (tmp_path / "gx" / "plugins" / "note_action.py").write_text(ACTION)
    note = __import__("note_action").NoteAction(name="note", file=str(tmp_path / "notes" / "sent"))
    actions = [UpdateDataDocsAction(name="docs"), note]
    context.checkpoints.add(gx.Checkpoint(name="cdclog", validation_definitions=[], actions=actions))
    return tmp_path


def test_a_users_project_stores_the_results_and_acts_on_them_once(project):
    (project / "notes").mkdir()
    config = (project / "gx" / "great_expectations.yml").read_text()
    metrics = {"ks.t": changed("ttl post", "v", "<script>alert(1)</script>")(valid()).metrics()}
    assert not validated(
        project / "results", metrics, UserProject.open(str(project), None, ["note_action"])
    ).passed

    assert (project / "notes" / "sent").read_text() == "run-7 images\n"
    store = gx.get_context(mode="file", project_root_dir=project).validation_results_store
    assert {store.get(key).suite_name: store.get(key).success for key in store.list_keys()} == {
        name: name != "images" for name in BUILT_IN
    }
    [page] = (project / "gx" / "uncommitted" / "data_docs").glob("*/validations/images/run-7/*/*.html")
    assert "&lt;script&gt;alert(1)" in page.read_text()
    assert "<script>alert(1)" not in page.read_text()
    assert (project / "gx" / "great_expectations.yml").read_text() == config


def test_an_action_that_fails_changes_no_verdict(project, caplog):
    opened = UserProject.open(str(project / "gx"), "cdclog", ["note_action"])
    assert validated(project / "results", {"ks.t": valid().metrics()}, opened).passed
    assert "your GX project could not run its actions: [Errno 2]" in caplog.text


@pytest.mark.parametrize(
    ("folder", "checkpoint", "imports", "cause"),
    [
        ("elsewhere", None, [], "has no great_expectations.yml"),
        ("", "cdclg", [], "has no Checkpoint cdclg; did you mean cdclog"),
        ("", None, ["no_such_module"], "cannot be loaded: No module named 'no_such_module'"),
    ],
)
def test_a_project_that_cannot_be_used_is_refused(project, folder, checkpoint, imports, cause):
    with pytest.raises(InputError, match=cause):
        UserProject.open(str(project / folder), checkpoint, imports)
    assert not (project / "elsewhere").exists()
