"""Whatever spoils a later run, or a checkpoint, some rule objects."""

import os
from itertools import islice
from unittest import mock

import pyarrow.compute as pc
import pytest

from cdclog import PlatformError
from cdclog.engine import select
from cdclog.pipeline import checkpoint
from cdclog.query.replay import Replay
from tests.support import table_corruptions
from tests.support.corruptions import KINDS, trials
from tests.support.local_site import LocalSite, without_jvm
from tests.support.planted_faults import LATER_FAULTS, TABLE_RULES

SIZE = 5 * int(os.environ.get("CDCLOG_TEST_EXAMPLES", "24"))


def test_a_short_campaign():
    found = list(islice(trials(seed=0), SIZE))
    assert {kind for _, kind, _ in found} == set(KINDS)
    assert [trial for trial in found if not trial[2]] == []
    for rule, kind in LATER_FAULTS.items():
        assert any(rule in broken for _, own, broken in found if own == kind)


def test_a_short_campaign_against_the_current_and_history_tables():
    found = list(islice(table_corruptions.trials(seed=0), SIZE // 2))
    assert {kind for _, _, kind, _ in found} == set(table_corruptions.KINDS)
    assert [trial for trial in found if TABLE_RULES[trial[1]] not in trial[3]] == []


HISTORY = """
CREATE TABLE a.t (k int, c int, v int, tags set<int>, PRIMARY KEY (k, c)) WITH cdc = {'enabled': true};
INSERT INTO a.t (k, c, v, tags) VALUES (0, 0, 1, {1, 2}) USING TIMESTAMP 10 AND TTL 60;
INSERT INTO a.t (k, c, v) VALUES (0, 1, 2) USING TIMESTAMP 11;
DELETE FROM a.t USING TIMESTAMP 12 WHERE k = 0 AND c > 0;
UPDATE a.t USING TIMESTAMP 30 SET v = 3 WHERE k = 0 AND c = 0;
"""


def compacting(change):
    def compact(table, batches):
        return map(change, select.compact(table, batches))

    return mock.patch.object(checkpoint, "compact", compact)


def with_more(name):
    def change(rows):
        field = rows.schema.field(name)
        return rows.set_column(
            rows.schema.get_field_index(name), field, pc.add(rows[name], 1).cast(field.type)
        )

    return compacting(change)


def loading_only(*predicate):
    real = Replay.for_table
    return mock.patch.object(Replay, "for_table", lambda replay: [f.where(predicate) for f in real(replay)])


@pytest.mark.parametrize(
    "fault",
    [
        pytest.param(with_more("value_2"), id="a value"),
        pytest.param(with_more("value_1"), id="a key"),
        pytest.param(with_more("ttl"), id="a TTL"),
        pytest.param(with_more("time"), id="a timestamp"),
        pytest.param(compacting(lambda rows: rows[1:]), id="a row lost"),
        pytest.param(loading_only("time", "!=", 12), id="a delete not loaded"),
        pytest.param(loading_only("time", "<", 20), id="a recent write not loaded"),
    ],
)
def test_a_checkpoint_that_differs_from_its_history_is_not_used(tmp_path, fault):
    def stored_checkpoint():
        with site.open() as warehouse:
            return warehouse.state.published().tables[1].checkpoint

    with without_jvm():
        (site := LocalSite(tmp_path / "warehouse")).publish(HISTORY)
        with fault, pytest.raises(PlatformError, match=r"checkpoint of a\.t does not agree with the history"):
            site.checkpoint(20)
        assert stored_checkpoint() is None
        site.checkpoint(20)
        assert stored_checkpoint().rows == 2
