"""Each comparison notices a fault that is planted in cdclog's answers."""

import re
from dataclasses import replace

import pytest

from tests.support.live.oracle import images, verdicts
from tests.support.live.oracle.ours import Ours
from tests.support.live.oracle.trial import Trial
from tests.support.live.oracle.workloads import workload

SCENARIO = workload(1, statements=150, conditional=False)


class LateWriteTimes(Ours):
    def state(self, query):
        return [
            row | {"writetime(v0)": (time := row["writetime(v0)"]) and time + 1}
            for row in super().state(query)
        ]


class ReversedRows(Ours):
    def state(self, query):
        return super().state(query)[::-1]


class NoExpiry(Ours):
    def state(self, query):
        return super().state(replace(query, now=0))


class EmptyPostImages(Ours):
    kind = images.POST_IMAGE

    def groups(self):
        found = super().groups()
        for row in (row for groups in found.values() for *_, group in groups for row in group):
            if images.operation(row) == self.kind:
                row["v0"] = None
        return found


class EmptyPreImages(EmptyPostImages):
    kind = images.PRE_IMAGE


class ShiftedTokens(Ours):
    def tokens(self):
        return {key: token + 1 for key, token in super().tokens().items()}


class ExportWithoutDeletes(Ours):
    def export(self, received):
        return [text for text in super().export(received) if not text.startswith("DELETE")]


class ExportWithoutTtls(Ours):
    def export(self, received):
        return [re.sub(r" AND TTL \d+", "", text) for text in super().export(received)]


class RefusesTheFirstRequest(Ours):
    def __init__(self, scenario):
        super().__init__(scenario)
        self.refused.add(min(scenario.lines))


@pytest.mark.parametrize(
    ("faulty", "noticed_by"),
    [
        (LateWriteTimes, "state"),
        (ReversedRows, "state"),
        (NoExpiry, "state"),
        (EmptyPreImages, "image"),
        (EmptyPostImages, "image"),
        (ShiftedTokens, "token"),
        (ExportWithoutDeletes, "export"),
        (ExportWithoutTtls, "export"),
        (RefusesTheFirstRequest, "refusal"),
    ],
)
def test_a_planted_fault_is_noticed(node, faulty, noticed_by):
    trial = Trial(node, SCENARIO, faulty(SCENARIO)).run()
    assert {kind for kind, _ in trial.differences} == {noticed_by}


def test_a_planted_verdict_is_noticed(node, monkeypatch):
    monkeypatch.setattr(
        "tests.support.live.oracle.ours.refusal", lambda ddl, cql: "no" if "k = 1" in cql else None
    )
    found = verdicts.Verdicts(node, "CREATE TABLE ks.t (k int PRIMARY KEY);")
    for key in ("0", "1", "'a'"):
        found.both_accept(f"DELETE FROM ks.t WHERE k = {key};", key)
    assert {key: text.split()[1] for key, text in found.differences.items()} == {
        "1": "cdclog",
        "'a'": "Cassandra",
    }
