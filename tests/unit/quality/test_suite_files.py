"""A user's suite that cannot be run as written is refused, by file and cause."""

import json

import pytest

from cdclog import InputError
from cdclog.quality.gx.suite_files import user_suites
from cdclog.quality.gx.user_suites import without_table
from cdclog.quality.results import RuleStatus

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


def test_a_suite_without_its_table_is_shown_as_not_checked(tmp_path):
    (tmp_path / "mine.json").write_text("\ufeff" + suite(NOT_NULL), encoding="utf-8")
    (tmp_path / "README.md").write_text("Not a suite.")
    [user] = user_suites(str(tmp_path))
    validation = without_table(user, ["ks.order"])
    assert validation.passed
    assert [(outcome.rule, outcome.status) for outcome in validation.outcomes] == [
        ("expect_column_values_to_not_be_null(v)", RuleStatus.NOT_CHECKED),
        ("expect_column_values_to_not_be_null(v) #2", RuleStatus.NOT_CHECKED),
    ]
    assert "did you mean ks.order?" in validation.outcomes[0].reason
