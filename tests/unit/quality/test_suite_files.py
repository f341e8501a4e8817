"""A user's suite that cannot be run as written is refused, by file and cause."""

import json

import pytest

from cdclog import InputError
from cdclog.pipeline.simulate import read_script
from cdclog.quality.gx.checkpoint import checkpoints
from cdclog.quality.gx.suite_files import user_suites
from cdclog.quality.gx.user_suites import unusable, without_rows
from cdclog.quality.results import RuleStatus

TABLE = "CREATE TABLE %s (k int PRIMARY KEY, v int) WITH cdc = {'enabled': true};"
NOT_NULL = {"type": "expect_column_values_to_not_be_null", "kwargs": {"column": "v"}}


def suite(*expectations, **changes):
    document = {"name": "mine", "meta": {"table": "ks.orders"}, "expectations": [NOT_NULL, *expectations]}
    return json.dumps(document | changes)


def query(text):
    return {"type": "unexpected_rows_expectation", "kwargs": {"unexpected_rows_query": text}}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{\n  "name": }', ":2:11: not JSON"),
        ("[]", "expected a JSON object"),
        (suite(name=None), "name must be provided"),
        (suite(name="ttl"), "the name ttl is taken by a built-in suite"),
        (suite(meta={}), "name the table to check"),
        (suite(meta="ks.orders"), "meta must be a JSON object"),
        (suite(meta={"table": "t", "rows": "postimages"}), "or 'post_images', not 'postimages'"),
        (suite(meta={"table": "t", "optional": "yes"}), "meta.optional must be true or false"),
        (suite(expectations=[]), "at least one"),
        (suite(expectation=[]), "unknown key expectation; did you mean expectations?"),
        (suite("not null"), "expectation 2: expected a JSON object"),
        (
            suite({"type": "expect_column_values_to_be_uniqe"}),
            "did you mean expect_column_values_to_be_unique?",
        ),
        (suite(NOT_NULL | {"kwargs": {}}), "column field required"),
        (suite(NOT_NULL | {"kwargs": {"column": "v", "mostlyy": 1}}), "mostlyy"),
        (suite(NOT_NULL | {"kwargs": 5}), "expectation 2"),
        (suite(NOT_NULL | {"severity": "mild"}), "mild"),
        (suite(query("SELECT 1")), "must select from {batch}"),
    ],
)
def test_a_broken_file_is_named_with_its_cause(tmp_path, capfd, text, cause):
    (tmp_path / "mine.json").write_text(text)
    with pytest.raises(InputError) as error:
        user_suites(str(tmp_path))
    assert str(error.value).startswith(str(tmp_path / "mine.json"))
    assert cause in str(error.value)
    assert capfd.readouterr() == ("", "")


def test_two_files_cannot_share_a_name(tmp_path):
    for name in ("a.json", "b.json"):
        (tmp_path / name).write_text(suite())
    with pytest.raises(InputError, match=r"b\.json: the name mine is taken by a\.json"):
        user_suites(str(tmp_path))


def test_a_missing_folder_is_not_taken_for_an_empty_one(tmp_path):
    with pytest.raises(InputError, match="not a folder"):
        user_suites(str(tmp_path / "suits"))


def outcomes_without_rows(tmp_path, text, cql):
    (tmp_path / "mine.json").write_text(text, encoding="utf-8")
    (tmp_path / "README.md").write_text("Not a suite.")
    [user] = user_suites(str(tmp_path))
    reason = unusable(user, read_script(cql, 0).schema.tables)
    with checkpoints(str(tmp_path / "results"), "run") as gx:
        return without_rows(gx, user, reason)


def test_a_blocking_suite_without_its_table_blocks(tmp_path):
    validation = outcomes_without_rows(tmp_path, "\ufeff" + suite(NOT_NULL), TABLE % "ks.order")
    assert [(outcome.rule, outcome.status) for outcome in validation.outcomes] == [
        ("expect_column_values_to_not_be_null(v)", RuleStatus.ERRORED),
        ("expect_column_values_to_not_be_null(v) #2", RuleStatus.ERRORED),
    ]
    assert "did you mean ks.order?" in validation.describe()
    assert json.loads((tmp_path / "results" / "user-mine.json").read_text())["success"] is False


def test_so_does_one_for_images_that_the_table_has_off(tmp_path):
    text = suite(meta={"table": "ks.orders", "rows": "post_images"})
    assert "which ks.orders has off" in outcomes_without_rows(tmp_path, text, TABLE % "ks.orders").describe()


@pytest.mark.parametrize(
    "changes",
    [
        {"meta": {"table": "ks.orders", "optional": True}},
        {"expectations": [NOT_NULL | {"severity": "warning"}]},
    ],
)
def test_a_suite_that_is_optional_or_only_warns_is_shown_as_not_checked(tmp_path, changes):
    validation = outcomes_without_rows(tmp_path, suite(**changes), TABLE % "ks.order")
    assert [outcome.status for outcome in validation.outcomes] == [RuleStatus.NOT_CHECKED]
