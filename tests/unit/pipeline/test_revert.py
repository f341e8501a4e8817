"""A revert leaves every output as if its writes had never come. No JVM starts."""

import os
from dataclasses import replace
from functools import partial
from unittest import mock

import pytest

import cdclog
from cdclog.engine.cdc_log.emitter import Emitter
from cdclog.engine.events import change_events
from tests.support.event_consumer import assert_in_sequence, compacted, from_lines, in_any_order, retracting
from tests.support.feed_consumer import applied, by_key
from tests.support.many_runs import any_time
from tests.support.model import SECOND, START, random_scenario, replay
from tests.support.model.datatypes import ListOf
from tests.support.model.tables import Expected, Truncate
from tests.support.removals import reverted
from tests.support.scripts import command, parse_jsonl, time_suffixes
from tests.support.table_runs import BOTH, TableRuns, assert_same_rows
from tests.unit.engine import test_model

EXAMPLES = int(os.environ.get("CDCLOG_TEST_EXAMPLES", "4"))
KAFKA = ["", "ttl_events = true", 'operations = "debezium"']

pytestmark = pytest.mark.usefixtures("no_jvm")


class Files:
    """A warehouse that is given files of requests, each at a time of its own, and a folder of its events."""

    def __init__(self, chance, scenario, kafka):
        self.chance, self.runs = chance, TableRuns(scenario.ddl, chance.choice([2, 1000]), **BOTH)
        self.site, self.now, self.files = self.runs.site, START, {}
        self.config, self.out = self.site.root.with_name("cdclog.toml"), self.site.root.with_name("out")
        self.config.write_text(f"[kafka]\n{kafka}")

    def run(self, number, steps):
        self.now = START + 100 * (number + 1)  # This dates the statements that have no timestamp.
        print("\n".join([f"-- file {number}", *(step.cql for step in steps)]))
        self.runs.run([step.cql for step in steps], clock=self.now)
        run = cdclog.status(warehouse=self.site.root).runs[0].run
        self.files[number] = {"run": run}, {"file": self.site.root.with_name(f"{self.site.files}.cql")}
        self.meanwhile()

    def revert(self, number):
        print(f"-- revert {number}")
        with mock.patch("cdclog.pipeline.emit.Emitter", partial(Emitter, chunk_rows=self.runs.chunk_rows)):
            reverted(self.site, clock=self.now, **self.chance.choice(self.files[number]))
        self.meanwhile()

    def meanwhile(self):
        if self.chance.random() < 0.3:
            self.site.checkpoint(any_time(self.chance))
        if self.chance.random() < 0.6:
            self.messages()

    def messages(self):
        print("-- export")
        in_chunks = partial(change_events.changes, chunk_rows=self.runs.chunk_rows)
        with (
            mock.patch("cdclog.times.now", lambda: self.now),
            mock.patch.object(change_events, "changes", in_chunks),
        ):
            cdclog.export(
                "ks.t", to="debezium", output=self.out, warehouse=self.site.root, config=self.config
            )
        return list(from_lines("".join(file.read_text() for file in sorted(self.out.glob("*.jsonl")))))

    def feed(self, table):
        code, out, err = command("changes", table, "--format", "jsonl", "--warehouse", self.site.root)
        assert code == 0, err
        return parse_jsonl(out)


def in_files(chance, steps):
    """Some requests are in two files."""
    files = [[] for _ in range(chance.randint(2, 5))]
    for step in steps:
        for own in chance.sample(files, 1 + (not isinstance(step, Truncate) and chance.random() < 0.2)):
            own.append(step)
    return dict(enumerate(filter(None, files)))


def with_reverts(chance, scenario, files, kafka):
    """Runs every file, and reverts one or two at any later time. Returns the steps that are left of each."""
    site, due, left = (
        Files(chance, scenario, kafka),
        chance.sample(sorted(files), min(2, len(files))),
        dict(files),
    )
    due = due[: chance.randint(1, 2)]
    for number, steps in files.items():
        site.run(number, steps)
        for own in [n for n in due if n <= number and (number == max(files) or chance.random() < 0.3)]:
            site.revert(own)
            due.remove(own)
            left[own] = [step for step in files[own] if isinstance(step, Truncate)]
    return site, left


def test_the_outputs_are_the_model_s_without_the_file(chance):
    scenario = random_scenario(chance.getrandbits(64), reorderable=True)
    site, left = with_reverts(chance, scenario, in_files(chance, scenario.requests), "")
    scenario = replace(scenario, requests=tuple(step for steps in left.values() for step in steps))
    suffixes, logs = time_suffixes(scenario.cql), site.runs.log()
    for table in scenario.tables:
        expected = Expected(scenario, table, suffixes)
        assert_same_rows(site.runs.current(table.name), expected.current(site.now))
        assert_same_rows(site.runs.history(table.name), expected.history())
        log = by_key(row for partition in replay(scenario, suffixes)[table.name] for row in partition.log())
        test_model.assert_same_rows(
            [
                {n: v for n, v in row.items() if n != "cdc$stream_id"}
                for _, row in sorted(by_key(logs[table.name]).items())
            ],
            [row for _, row in sorted(log.items())],
        )
        assert applied(site.feed(table.name)) == by_key(logs[table.name])


def edits_by_index(request):
    """Such a write is refused if its element comes in a later file."""
    edits = (edit for statement in request.statements for edit in statement.edits)
    return any(isinstance(edit.column.type, ListOf) and edit.key is not None for edit in edits)


def test_the_outputs_are_those_of_never_having_run_it(chance):
    """With conditions, TRUNCATE and undated statements, which the model cannot spread over runs."""
    scenario, kafka = random_scenario(chance.getrandbits(64)), chance.choice(KAFKA)
    print(scenario.ddl, kafka)
    steps = [request for request in scenario.requests if not edits_by_index(request)]
    for _ in range(chance.choice([0, 0, 1, 2])):
        steps.insert(chance.randint(0, len(steps)), Truncate(scenario.tables[0]))
    site, left = with_reverts(chance, scenario, in_files(chance, steps), kafka)
    never = Files(chance, scenario, kafka)
    for number in (number for number in left if left[number]):
        never.run(number, left[number])
    site.now = never.now = START + chance.choice([1000, SECOND])
    for own in (site, never):
        own.runs.configure(expiry_interval="0s", **BOTH)
        own.runs.run_without_input(own.now)

    logs = never.runs.log()
    assert site.runs.log() == logs
    assert site.runs.state(site.now) == never.runs.state(site.now)
    for name in logs:
        assert_same_rows(site.runs.current(name), never.runs.current(name))
        assert_same_rows(site.runs.history(name), never.runs.history(name))
        assert applied(site.feed(name)) == by_key(logs[name])
    watermarks = (
        [table.watermark for table in cdclog.status(warehouse=own.site.root).tables] for own in (site, never)
    )
    assert next(watermarks) == next(watermarks)

    assert_in_sequence(messages := site.messages())
    if kafka or " TTL " not in scenario.cql.upper() + scenario.ddl.replace("time_to_live", " TTL "):
        assert compacted(messages) == compacted(never.messages())
    if "debezium" in kafka:
        assert in_any_order(retracting(messages)) == in_any_order(retracting(never.messages()))
