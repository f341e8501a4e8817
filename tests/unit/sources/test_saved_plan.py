"""A run that the release of format 1 left half-published still commits its offsets."""

from pathlib import Path

import pytest

from cdclog import serde
from cdclog.maintenance.status import status
from cdclog.pipeline.run_plan import Plan
from cdclog.state_store.published import Published
from cdclog.state_store.source_offsets import SeenFile

# As that release wrote it, for a cluster's table and a file.
SAVED = Path(__file__).with_name("format_1_plan.json").read_text()
DIGEST = "29b1fe0e5544401f2bf258166828f2c11d144162b1e21915e25b68f76993fa51"


@pytest.mark.parametrize("is_saved_again", [False, True])
def test_a_plan_of_format_1_commits_the_offsets_of_both_sources(warehouse, is_saved_again):
    plan = serde.loads(Plan, SAVED)
    if is_saved_again:
        plan = serde.loads(Plan, serde.dumps(plan))

    warehouse.state.publish(Published(plan.schema))
    plan.commit_offsets(warehouse.state, 1)

    offsets = warehouse.state.offsets
    [(is_consumed, prefix)] = offsets.find_prefixes([DIGEST], "")
    assert (is_consumed, prefix.length) == (True, 30)
    assert [*offsets.seen(["/data/a.cql"]).values()] == [
        SeenFile("/data/a.cql", 31, 1798288721555988650, "", run=1)
    ]
    assert [table.read_until for table in status(warehouse).tables] == [1772452770000000]
    assert offsets.input_of(1, 0).location == "scylla://127.0.0.1:9042/ks.t"
    assert [split.kind for split in plan.splits] == ["cluster", "files"]
    assert plan.replayable_inputs() == []  # That format did not say which file a prefix came from.


def test_its_schema_loads_as_a_published_one_does():
    assert serde.loads(Plan, SAVED).schema == serde.loads(Published, SAVED).schema
