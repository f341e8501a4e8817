"""`python -m tests.support.campaign SEED FAULTS [postgresql]` plays random runs and `expire` with failures.

Spark, Iceberg and the state store are real. A failure strikes before or after one of the steps that
change anything. A kill is an exception that no handler catches, after which every step fails too.
"""

import errno
import importlib
import pkgutil
import random
import shutil
import sys
import tempfile
from collections import Counter
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from unittest import mock

from filelock import FileLock
from pyiceberg.exceptions import NoSuchTableError

import cdclog
from cdclog import filesystem
from cdclog.errors import StateStoreError
from cdclog.iceberg import procedures
from cdclog.iceberg.manifests import NewFile
from cdclog.iceberg.scan import scan
from cdclog.iceberg.table import IcebergTable
from cdclog.pipeline import deletes
from cdclog.pipeline.context import RunContext
from cdclog.pipeline.log_files import LogFiles
from cdclog.state_store.database import Database
from cdclog.state_store.leases import leases
from cdclog.state_store.runs import Runs
from cdclog.state_store.store import StateStore
from cdclog.state_store.tables import stage_results
from tests.support.live.postgres import Postgres
from tests.support.scripts import START, log_rows, project
from tests.support.site import Site

KINDS = ("kill", "full disk", "lost file", "kill, then a lost file", "second publisher")
# Each with how many times it may be passed first.
RUN_STEPS = {
    (Database, "change"): 28,
    (filesystem, "write_whole"): 1,
    (NewFile, "write"): 6,
    (LogFiles, "write"): 0,
    (deletes, "write_deletes"): 0,
    (Runs, "decide"): 0,
    (IcebergTable, "commit"): 5,
    (IcebergTable, "_add"): 5,
    (Database, "advance"): 1,
    (filesystem, "remove_folder"): 3,
}
ROLLBACK_STEPS = {(IcebergTable, "restore"): 0, (IcebergTable, "unregister"): 0, (IcebergTable, "rename"): 0}
EXPIRE_STEPS = {
    (StateStore, "publish"): 4,
    (deletes, "write_deletes"): 0,
    (IcebergTable, "commit"): 0,
    (IcebergTable, "remove_files"): 1,
    (IcebergTable, "replace_files"): 3,
    (IcebergTable, "replace_deletes"): 1,
    (IcebergTable, "remove_dangling_deletes"): 1,
    (procedures, "expire_snapshots"): 1,
}
FAULTS_PER_WAREHOUSE = 25
CELLS = ("cdc$time", "seq", "v")

CDC = "WITH cdc = {'enabled': true, 'preimage': 'full', 'ttl': %d};"
KEPT = f"CREATE TABLE a.kept (k int PRIMARY KEY, v int) {CDC % 0}"
BRIEF = f"CREATE TABLE a.brief (k int PRIMARY KEY, v int) {CDC % 1}"


class Killed(BaseException):
    pass


class Fault:
    """Strikes once, at a step."""

    def __init__(self, game, kind, steps):
        self.game, self.kind, self.has_struck = game, kind, False
        self.step = game.chance.choice(list(steps))
        self.passes, self.side = (
            game.chance.randint(0, steps[self.step]),
            game.chance.choice(["before", "after"]),
        )
        self.is_verified = False

    def __str__(self):
        return f"{self.kind} {self.side} {self.step[1]}"

    @contextmanager
    def armed(self):
        # A module that was first imported under a fault would keep its steps, and so that fault.
        for found in pkgutil.walk_packages(cdclog.__path__, "cdclog."):
            if found.name.split(".")[1] in ("pipeline", "maintenance", "quality", "iceberg"):
                importlib.import_module(found.name)
        modules = [module for name, module in sys.modules.items() if name.startswith("cdclog.")]
        with ExitStack() as stack:
            for step in {*RUN_STEPS, *ROLLBACK_STEPS, *EXPIRE_STEPS, (RunContext, "verify")}:
                real = getattr(*step)
                for owner in {step[0], *(m for m in modules if getattr(m, step[1], None) is real)}:
                    stack.enter_context(mock.patch.object(owner, step[1], self._around(step, real)))
            yield

    def _around(self, step, real):
        def wrapped(*arguments, **keywords):
            self._reach(step, "before", arguments)
            result = real(*arguments, **keywords)
            if step[1] == "verify":  # A file that goes after the last look is a published one.
                self.is_verified = arguments[0].record.is_decided and not keywords
            self._reach(step, "after", arguments)
            return result

        return wrapped

    def _reach(self, step, side, arguments):
        if (step, side) == (self.step, self.side) and not self.has_struck:
            self.passes -= 1
            if self.passes < 0 and self._can_strike(arguments[0]):
                self.has_struck = True
                if self.kind == "lost file":
                    self.game.lose_file()
                elif self.kind == "second publisher":
                    self.game.intrude()
        if self.has_struck and self.kind.startswith("kill"):
            raise Killed
        if self.has_struck and self.kind == "full disk" and step[1] not in ("remove_folder", "verify"):
            if step[0] is Database:
                raise StateStoreError("database or disk is full")
            raise OSError(errno.ENOSPC, "No space left on device")

    def _can_strike(self, owner):
        if self.kind == "lost file":
            return not self.is_verified and bool(self.game.unpublished_files())
        # The database itself keeps a second publisher out of a transaction.
        database = getattr(owner, "_db", owner)
        return self.kind != "second publisher" or not getattr(database, "open_transaction", None)


class Game:
    """`a.kept` gets late and repeated writes. `a.brief` expires, and its writes have no timestamps."""

    def __init__(self, root, chance, counts, new_state):
        self.site, self.chance, self.counts = Site(root, new_state()), chance, counts
        self.new_state = new_state
        self.files, self.seen, self.values = [], 0, 0
        self.site.config = self.site.config or self.site.landing.with_name("cdclog.toml")
        with self.site.config.open("a") as config:
            config.write('[tables."*"]\ncurrent = true\nhistory = true\n')
        self.deliver(KEPT, BRIEF)
        assert self.site.command("generations", "list")[0] == 0

    def deliver(self, *statements):
        chance, statements = self.chance, list(statements)
        if (turn := chance.random()) < 0.1 and not statements:
            statements.append(f"ALTER TABLE a.kept ADD c{len(self.files)} int;")
        elif turn < 0.2 and not statements:
            statements += ["DROP TABLE a.brief;", BRIEF]
        earlier = [text for file in self.files for text in file if "TIMESTAMP" in text]
        statements += chance.sample(earlier, min(len(earlier), chance.randint(0, 2)))
        for _ in range(chance.randint(1, 3)):
            self.values += 1
            time = START + chance.randint(0, 20) + 3 * self.values
            table = "a.brief" if chance.random() < 0.25 else f"a.kept USING TIMESTAMP {time}"
            statements.append(f"UPDATE {table} SET v = {self.values} WHERE k = {chance.randint(0, 2)};")
        self.files.append(statements)
        file = self.site.drop(f"-- file {len(self.files)}", *statements)
        if chance.random() < 0.15:
            shutil.copy(file, file.with_suffix(".again.cql"))

    def play(self, faults):
        goal = self.counts["faults"] + faults
        while self.counts["faults"] < goal:
            with self.site.open() as warehouse:
                is_pending = warehouse.state.runs.unfinished()
            kind = KINDS[self.counts["faults"] % len(KINDS)]
            if self.seen == len(self.files) and "lost" not in kind and self.chance.random() < 0.35:
                self.attempt(["expire"], EXPIRE_STEPS, kind)
                continue
            if self.seen == len(self.files) or self.chance.random() < 0.15:
                self.deliver()
            self.attempt(["run", self.site.landing], RUN_STEPS | (ROLLBACK_STEPS if is_pending else {}), kind)
        self.finish()

    def attempt(self, words, steps, kind):
        fault, due, code = Fault(self, kind, steps), len(self.files), None
        try:
            with fault.armed():
                code, _, err = self.site.command(*words)
        except Killed:
            err = ""
            if "lost" in fault.kind and self.unpublished_files():
                self.lose_file(may_corrupt=True)
        if fault.has_struck:
            self.counts.update(["faults", fault.kind, f"at {fault.step[1]}", f"in {words[0]}"])
        print(
            words[0],
            fault if fault.has_struck else "-",
            code,
            err.splitlines()[-1:] if code else "",
            flush=True,
        )
        assert code in (0, 3, None), err
        self.require_whole(at_least=due if code == 0 and words[0] == "run" else self.seen)
        if "`cdclog repair`" in err:
            self.repair(err)
        else:
            assert fault.has_struck or code == 0, err

    def repair(self, refusal):
        print("repair", refusal.splitlines()[-1:], flush=True)
        self.counts["repairs"] += 1
        assert (done := self.site.command("repair"))[0] == 0, done

    def change(self, statement):
        with self.site.open() as warehouse, warehouse.state._db.transaction() as connection:
            connection.execute(statement)

    def unpublished_runs(self):
        with self.site.open() as warehouse:
            found = warehouse.state.runs.recent(1000)
        return [run.id for run in found if run.status in ("running", "publishing")]

    def unpublished_files(self):
        patterns = ("staging/{}/**/*.parquet", "tables/*/*/data/run-{}-*/*.parquet")
        root, runs = self.site.warehouse, self.unpublished_runs()
        return sorted(file for run in runs for pattern in patterns for file in root.glob(pattern.format(run)))

    def lose_file(self, may_corrupt=False):
        """Or the result of a stage."""
        if self.chance.random() < 0.2:
            name = self.chance.choice(["plan", "ingest", "emit-1", "check-1"])
            own = stage_results.c.run.in_(self.unpublished_runs()) & (stage_results.c.name == name)
            self.change(stage_results.delete().where(own))
            return
        file = self.chance.choice(self.unpublished_files())
        if may_corrupt and self.chance.random() < 0.3 and file.stat().st_size > 9:
            data = file.read_bytes()
            file.write_bytes(data[:8] + bytes([data[8] ^ 1]) + data[9:])
        else:
            file.unlink()
        if self.chance.random() < 0.3:
            shutil.rmtree(self.site.warehouse / "staging", ignore_errors=True)

    def intrude(self):
        """Another process, on a file system whose locks do not work, or after a lease has run out."""
        self.deliver()
        if self.site.state:
            self.change(leases.delete())
        words = ["expire"] if self.chance.random() < 0.1 else ["run", self.site.landing]
        with mock.patch("cdclog.state_store.sqlite.FileLock", lambda path: FileLock(f"{path}.other")):
            code, _, err = self.site.command(*words)
        assert code in (0, 3), err

    def expected(self, files):
        return log_rows("\n".join(text for file in self.files[:files] for text in file))

    def require_whole(self, at_least):
        """Readers see what the first so many files give, and never fewer than they have seen."""
        rows = self.site.rows("show")
        kept, brief = ([row for row in rows if row["cdc$table"] == name] for name in ("a.kept", "a.brief"))
        kept = [{name: value for name, value in row.items() if name != "cdc$table"} for row in kept]
        state = sorted(
            project([row for row in self.site.rows("state") if row["cdc$table"] == "a.brief"], "k", "v")
        )
        fits = [n for n in range(at_least, len(self.files) + 1) if self._fits(n, kept, brief, state)]
        assert fits, f"no whole log: {kept} {brief} {state}"
        self.seen = fits[0]
        self.require_outputs_agree(kept)

        try:
            table = self.site.catalog().load_table("a.kept_scylla_cdc_log")
            rows = table.scan().to_arrow().to_pylist()
        except NoSuchTableError:
            rows = []
        except (OSError, ValueError):
            # A lost file that was committed to Iceberg breaks that table until the next run rolls it back.
            with self.site.open() as warehouse:
                assert warehouse.state.runs.unfinished()
            self.counts["unreadable to other engines until the next run"] += 1
            return
        logs = (self.expected(n).get("a.kept", []) for n in range(self.seen, len(self.files) + 1))
        assert sorted(project(rows, *CELLS)) in (sorted(project(log, *CELLS)) for log in logs)

    def require_outputs_agree(self, kept):
        """The feed gives the log, and both other tables the state."""
        with self.site.open() as warehouse:
            published = warehouse.state.published()
        for name, table in published.schema.tables.items():
            stored, state = published.stored(table), sorted(project(self.site.rows("state", name), "k", "v"))
            for ref, end in ((stored.current, "_expires_at"), (stored.history, "_valid_to")):
                rows = (row for batch in scan(ref, {}, ["k", "v", end], []) for row in batch.to_pylist())
                assert sorted((row["k"], row["v"]) for row in rows if row[end] is None) == state
        copy = Counter()
        for change, *row in (
            project(self.site.rows("changes", "a.kept"), "_change_type", *CELLS) if kept else ()
        ):
            copy[tuple(row)] += 1 if change == "insert" else -1
        assert copy == Counter(project(kept, *CELLS))

    def _fits(self, files, kept, brief, state):
        logs = self.expected(files)
        wanted = logs.get("a.brief", [])
        for key in range(3):
            found, whole = (
                project([row for row in log if row["k"] == key], "op", "seq", "v") for log in (brief, wanted)
            )
            if found and (found != whole[-len(found) :] or found[0][1] != 0):
                return False
        return kept == logs.get("a.kept", []) and state == sorted(dict(project(wanted, "k", "v")).items())

    def finish(self):
        for words in (["run", self.site.landing], ["expire"]):
            code, _, err = self.site.command(*words)
            if "`cdclog repair`" in err:
                self.repair(err)
                code, _, err = self.site.command(*words)
            assert code == 0, err
        self.require_whole(at_least=len(self.files))
        clean = Site(self.site.landing.parent / "clean", self.new_state())
        cdclog.run(self.site.landing, warehouse=clean.warehouse, config=clean.config)
        for words in (["show", "kept"], ["state"]):
            assert self.site.rows(*words) == clean.rows(*words)


def play(root, seed, faults, server=None):
    """With a PostgreSQL `server`, the state store and the catalog are there."""

    def new_state():
        return server and server.url(server.new_database())

    chance, counts = random.Random(seed), Counter()
    while (left := faults - counts["faults"]) > 0:
        Game(root / str(counts["faults"]), chance, counts, new_state).play(min(left, FAULTS_PER_WAREHOUSE))
    return counts


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, Postgres() if sys.argv[3:] else nullcontext() as server:
        print(*sorted(play(Path(folder), *map(int, sys.argv[1:3]), server).items()), sep="\n")
