"""The public expectations, in a user's own context, on DataFrames that cdclog did not make."""

from unittest import mock

import great_expectations as gx
import pytest

import cdclog
from cdclog import expectations as cdc
from cdclog.cli import demo_data
from cdclog.cql.schema.describe import create_statements
from cdclog.execution.selection import Executors
from cdclog.expectations import metric
from cdclog.quality.gx import rules
from cdclog.quality.gx.rule_expectation import Needs, RuleExpectation
from tests.support.manual import blocks
from tests.support.real_logs import STREAM, time

pytestmark = pytest.mark.spark

COLUMNS = """`cdc$stream_id` binary, `cdc$time` string, `cdc$batch_seq_no` int, `cdc$end_of_batch` boolean,
    `cdc$operation` tinyint, `cdc$ttl` long, id int, item string, amount int, `cdc$deleted_amount` boolean,
    tags array<string>, `cdc$deleted_tags` boolean, `cdc$deleted_elements_tags` array<string>"""


def row(second, number, op, amount, ttl=None, removed=None):
    is_image = op == 0
    header = bytes.fromhex(STREAM[2:]), time(second), number, None if is_image else True, op, ttl
    return *header, 7, "tea", amount, None, None, is_image or None, removed


# The third pre-image misses the second write. The last write has a gap in its numbers, and a needless TTL.
ROWS = [
    row(1, 0, 2, 1),
    *(row(2, 0, 0, 1), row(2, 1, 1, 2)),
    *(row(3, 0, 0, 1), row(3, 2, 1, 3, ttl=60, removed=["old"])),
]


@pytest.fixture
def spark(site, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    cdclog.list_generations(warehouse=site.warehouse)
    with site.open() as warehouse:
        return Executors(warehouse).spark.session


def counts(result):
    return {
        own.expectation_config.type: (
            own.success,
            own.result["unexpected_count"],
            own.result["element_count"],
        )
        for own in result.results
    }


def validated(frame, *expectations):
    asset = gx.get_context(mode="ephemeral").data_sources.add_spark("mine").add_dataframe_asset("log")
    batch = asset.add_batch_definition_whole_dataframe("all").get_batch({"dataframe": frame})
    return batch.validate(gx.ExpectationSuite("mine", expectations))


def public(needs):
    return [kind for name in cdc.__all__ if (kind := getattr(cdc, name)).needs is needs]


def test_the_manuals_example_makes_one_pass(spark):
    scope = {"log": spark.createDataFrame(ROWS[::-1], COLUMNS)}
    with mock.patch.object(metric, "evaluate_dataframe", wraps=metric.evaluate_dataframe) as evaluate:
        exec(blocks("docs/quality.md", "python")[0], scope)
    assert counts(scope["result"]) == {
        "expect_batch_seq_no_to_be_dense": (False, 1, 5),
        "expect_keys_to_fit_operation": (True, 0, 5),
        "expect_pre_images_to_not_be_stale": (False, 1, 3),
    }
    assert evaluate.call_count == 1


def test_some_need_no_argument_and_the_others_say_what_they_lack(spark):
    frame = spark.createDataFrame(ROWS, COLUMNS)
    result = validated(frame, *(kind() for kind in public(Needs.ROWS)))
    assert {name: own[1] for name, own in counts(result).items() if not own[0]} == {
        "expect_batch_seq_no_to_be_dense": 1,
        "expect_ttl_to_not_be_beside_dead_cells": 1,
    }
    [dense] = (own for own in result.results if "dense" in own.expectation_config.type)
    assert '{"id":7,"item":"tea"}' in dense.result["details"]["tables"]["log"]["samples"][0]["rows"][0]

    for expectation, rows, cause in (
        (cdc.ExpectKeysToFitOperation(), frame, "needs create_table"),
        (rules.ExpectEveryWriteToBeLogged(), frame, "needs a run of cdclog"),
        (cdc.ExpectTtlToBeInRange(), frame.drop("cdc$time"), "the DataFrame has no column cdc$time"),
        (cdc.ExpectTtlToBeInRange(create_table="CREATE TABLE t (k int"), frame, "create_table:"),
    ):
        [own] = validated(rows, expectation).results
        assert (own.success, cause in str(own.exception_info)) == (False, True)


def test_all_pass_on_a_published_log(spark, site):
    cdclog.run(demo_data.write_shop(site.landing, actions=60), warehouse=site.warehouse)
    with site.open() as warehouse:
        schema = warehouse.state.published().schema
    for table in map(schema.find, ("orders", "carts")):
        cql = "\n".join(create_statements(table, with_cdc=True))
        kinds = [*public(Needs.ROWS), *public(Needs.TABLE)]
        frame = cdclog.log_dataframe(table.full_name, warehouse=site.warehouse)
        found = counts(validated(frame, *(kind(create_table=cql) for kind in kinds)))
        assert {own[0] for own in found.values()} == {True}
        assert found["expect_batch_seq_no_to_be_dense"][2] == frame.count() > 0


def test_every_rule_that_needs_only_the_log_is_public():
    assert {kind.__name__ for kind in RuleExpectation.__subclasses__() if kind.needs < Needs.RUN} == {
        *cdc.__all__
    }
