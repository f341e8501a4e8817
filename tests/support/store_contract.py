"""What a state store does in either database. A subclass gives the fixture `config`, a file of settings."""

import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import pytest

from cdclog import InputError, PlatformError, QualityError
from cdclog.api import open_warehouse
from cdclog.engine.ring.streams import tablet_streams
from cdclog.state_store.backlog import LastPoll, Waiting
from cdclog.state_store.database import WAREHOUSE_LOCK
from cdclog.state_store.published import Published
from cdclog.state_store.source_offsets import Prefix, RunInput, ScriptMark, SeenFile
from cdclog.times import FOREVER

HOLDER = """
import sys
from cdclog.api import open_warehouse
from cdclog.state_store.published import Published
with open_warehouse(None, sys.argv[1], create=True) as warehouse, warehouse.locked():
    %s
"""
WAIT = "print(flush=True); input()"


@contextmanager
def holder(config, body=WAIT):
    """Another process, which holds the warehouse's lock and waits for a line."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", HOLDER % body, config], text=True, **pipes) as process:
        try:
            assert process.stdout.readline(), process.stderr.read()
            yield process
        finally:
            process.kill()


def prefix(digest, location, **changes):
    return replace(Prefix(digest, "", "head", 2**40, 1, 1, None, 0, 7, location), **changes)


class StoreContract:
    @pytest.fixture
    def opened(self, config):
        with ExitStack() as stack:
            yield lambda: stack.enter_context(open_warehouse(None, config, create=True))

    @pytest.fixture
    def state(self, opened):
        return opened().state

    def test_a_lock_is_seen_while_it_is_held(self, opened, state):
        with opened().locked():
            assert (state.is_locked(WAREHOUSE_LOCK), state.is_locked("export-0a")) == (True, False)
        assert not state.is_locked(WAREHOUSE_LOCK)

    def test_an_input_waits_until_its_run_is_published(self, state):
        run = state.runs.begin(holds_lock=True)
        entries = [Waiting("a", 2**50, None, run), Waiting("b", 2**50, "no ;", run), Waiting("c", FOREVER)]
        state.backlog.replace(entries)
        state.backlog.record_poll(LastPoll(2**50, run))
        assert (state.backlog.waiting(), state.backlog.last_poll()) == (entries, (2**50, run))
        state.runs.finish(run, '{"tables": {"a.t_1": {}}}', has_rejects=False)
        assert state.backlog.waiting() == [Waiting("b", state.runs.get(run).started, "no ;"), entries[2]]
        assert [state.table_runs.last(name) for name in ("a.t_1", "a.t__", "a.t")] == [run, 0, 0]

    def test_of_many_that_start_a_warehouse_at_once_one_does(self, config):
        def start(_):
            barrier.wait()
            with open_warehouse(None, config, create=True) as warehouse:
                return warehouse.identity.id, len(warehouse.state.generations())

        barrier = threading.Barrier(4)
        with ThreadPoolExecutor(4) as pool:
            [(_, generations)] = set(pool.map(start, range(4)))
        assert generations == 1

    def test_a_writer_that_was_overtaken_fails(self, opened):
        first, second = opened().state, opened().state
        run = first.runs.begin(holds_lock=False)
        second.publish(Published(clock=2))
        with pytest.raises(PlatformError, match="another process has changed"):
            first.publish(Published(clock=1))
        with pytest.raises(PlatformError, match="changed since run 1 was planned"):
            second.runs.decide(run)
        assert first.published().clock == 2

    def test_a_transaction_is_unseen_until_it_ends_and_undone_if_it_fails(self, opened):
        state, other = opened().state, opened().state

        def publish_and_fail():
            with state.publishing(Published(clock=1)):
                state.results.save(1, "plan", "{}")
                assert (state.published().clock, other.published().clock) == (1, 0)
                state.offsets.record_inputs(1, [RunInput(0, "a secret name", "")] * 2)

        with pytest.raises(PlatformError, match=r"(?i)the state store in .* failed: .*unique") as raised:
            publish_and_fail()
        assert "secret" not in str(raised.value)
        assert (state.published().clock, state.results.load(1, "plan")) == (0, [])
        state.publish(Published(clock=2))
        assert other.published().clock == 2

    def test_a_run_s_final_failure_stands_and_a_decided_run_stays_so(self, state):
        runs = state.runs
        dead, failing, decided = (runs.begin(holds_lock) for holds_lock in (True, False, False))
        runs.fail(failing, PlatformError("first"))
        runs.touch(failing)
        assert [run.id for run in runs.in_flight()] == [decided, failing]
        for error in (InputError("'\0' is bad"), PlatformError("later")):
            runs.fail(failing, error)
        runs.touch(failing)
        runs.decide(decided)
        runs.fail(decided, QualityError("late"))
        runs.give_up(decided)
        assert [(run.id, run.status, run.error) for run in runs.recent(9)] == [
            (3, "publishing", "late"),
            (2, "failed", r"'\x00' is bad"),
            (1, "failed", "killed"),
        ]
        assert (runs.unfinished().revision, runs.with_leftovers()) == (state.revision, [dead, failing])

        runs.finish(decided, '{"rejects_folder": "/old/rejects/3"}', has_rejects=True)
        runs.move_rejects("s3://new")
        assert [run.summary for run in runs.with_rejects(9)] == ['{"rejects_folder": "s3://new/rejects/3"}']
        assert (runs.last_published(by=0), runs.last_published()) == (0, decided)

    def test_the_offsets_of_many_files(self, state):
        files = [SeenFile(f"/é'%s/{n}", 2**40 + n, 2**62, "", str(n)) for n in range(2500)]
        state.offsets.record_files([files[0]._replace(size=1), *files, SeenFile("/old", 9, 0, "")])
        state.offsets.record_files([changed := files[1]._replace(scope="a.t")])
        expected = {file.location: file for file in (*files, changed)}
        assert state.offsets.seen([*expected, "/new"]) == expected
        assert state.offsets.seen_with(prefix("7", ""), range(8, 10)) == ["/old", files[7].location]

    def test_what_is_consumed_stays_so_and_ends_the_attempts_at_its_file(self, state):
        offsets, attempts = state.offsets, [prefix("a", "/x"), prefix("b", "/x"), prefix("c", "/y", length=5)]
        offsets.record_prefixes(attempts, consumed=False)
        offsets.record_prefixes(attempts[1:2], consumed=True)
        offsets.record_prefixes([prefix("b", "/z")], consumed=False)
        assert set(offsets.find_prefixes(["a", "b", "c"], "")) == {(True, attempts[1]), (False, attempts[2])}
        assert offsets.find_prefixes(["b"], "a.t") == []
        assert offsets.prefix_lengths(["head", "other"]) == {"head": {5, 2**40}, "other": set()}
        for location in ("/first", "/second"):
            offsets.record_marks([ScriptMark("d", 3, location)])
        assert (offsets.script_origin("d"), offsets.mark_lengths()) == ("/first", {3})

    def test_a_generation_keeps_its_streams(self, state):
        added = state.add_generation(2**50, "a.t", "4 tablets", streams := tablet_streams(2**50, "a.t", 4))
        assert (state.generations()[1], added.streams, state.streams(added)) == (added, 4, streams)

    def test_stage_results_are_replaced_and_forgotten_by_run_and_name(self, state):
        for run, name, text in [
            (1, "emit-1", "a"),
            (1, "emit-1", "b"),
            (1, "emit-10", "c"),
            (2, "emit-1", "d"),
        ]:
            state.results.save(run, name, text)
        assert (state.results.load(1, "emit-1"), sorted(state.results.load(1, "emit-*"))) == (
            ["b"],
            ["b", "c"],
        )
        state.results.forget(1, "plan", "emit-*")
        assert (state.results.load(1, "*"), state.results.load(2, "*")) == ([], ["d"])

    def test_a_consumer_has_a_position_in_each_table_which_only_rises(self, state):
        consumers = state.consumers
        for table, name, position in [("a.t", "é'", 5), ("a.t", "é'", 3), ("a.t", "b", 1), ("a.t", "b", 2)]:
            consumers.advance(table, name, position)
        for name in ("é'", "b"):
            consumers.advance("a.u", name, 1)
        assert consumers.positions("a.t") == {"b": 2, "é'": 5}
        assert [consumers.forget("b", "a.t"), consumers.forget("é'"), consumers.forget("é'")] == [1, 1, 0]
        assert (consumers.positions("a.t"), consumers.positions("a.u")) == ({}, {"b": 1})

    def test_a_lock_is_waited_for_until_its_holder_is_killed(self, opened, config):
        def write():
            with warehouse.locked():
                warehouse.state.publish(Published(clock=1))

        with ThreadPoolExecutor() as pool, holder(config) as process:
            warehouse = opened()
            waiting = pool.submit(write)
            time.sleep(self.longer_than_a_lease)
            assert not waiting.done()
            with warehouse.state.locked("export-1", "another export"):  # Each name is a lock of its own.
                pass
            process.kill()
            waiting.result(60)
        assert warehouse.state.published().clock == 1
