"""`run --follow`: one warm Spark application, which runs whenever a source has something new."""

from __future__ import annotations

import logging
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial

from cdclog import py4j_bridge, times
from cdclog.config import Settings
from cdclog.errors import CdclogError, DivergedError, InputError, MissingInputError, PlatformError
from cdclog.execution.errors import explained
from cdclog.execution.selection import Executors
from cdclog.maintenance.expire import compact_files
from cdclog.options import RunOptions
from cdclog.paths import is_uri
from cdclog.pipeline.run_plan import InputCounts
from cdclog.pipeline.runner import run_pipeline
from cdclog.pipeline.summary import RunSummary
from cdclog.quality.gx.preload import preload
from cdclog.sinks.change_events import export_to_topics
from cdclog.sinks.delivery import sends_expiry
from cdclog.sources import base
from cdclog.sources.files.listing import find_files
from cdclog.sources.registry import CASSANDRA, FILES, SOURCES, brings_only_schema, scheme_of, source_name
from cdclog.times import SECOND
from cdclog.warehouse import Warehouse

RUNS_PER_COMPACTION = 50

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_LONGEST_BACKOFF = 60  # seconds
_LEAST_PAUSE = 0.25  # however busy it is, so that another command can take the lock

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Following:
    """What to follow. Times are in seconds."""

    inputs: list[str]
    schema_file: str | None
    options: RunOptions
    every: float
    duration: float | None

    @classmethod
    def of(
        cls,
        inputs: Sequence[str],
        schema_file: str | None,
        options: RunOptions,
        every: str | None,
        duration: str | None = None,
    ) -> Following:
        if not inputs:
            raise InputError("there is nothing to follow: name a folder, or set inputs in cdclog.toml")
        if options.snapshot:
            raise InputError("a snapshot is loaded once: run it without follow, and then follow without it")
        if brings_only_schema(inputs):
            raise InputError("a cassandra:// input brings only the schema: follow the nodes' cdc_raw folders")
        is_remote = any(map(is_uri, inputs)) or scheme_of(schema_file or "")
        pause = _seconds("every", every or ("5s" if is_remote else "1s"))
        return cls(
            list(inputs),
            schema_file,
            options,
            pause,
            _seconds("restart_after", duration) if duration else None,
        )


def _seconds(name: str, text: str) -> float:
    try:
        micros = times.duration(text)
    except ValueError as error:
        raise InputError(f"{name} {error}") from None
    if not micros:
        raise InputError(f"{name} must be more than 0")
    return micros / SECOND


def follow(settings: Settings, following: Following, on_run: Callable[[RunSummary], object]) -> RunSummary:
    """Returns the last run's summary."""
    with _Follower(settings, following) as follower, _warnings_once(), _stop_on_signal() as stop:
        follower.start()
        stop.listen()  # Spark has put in a handler of its own.
        end = time.monotonic() + (following.duration or math.inf)
        while not stop.is_asked and (began := time.monotonic()) < end:
            for job in follower.jobs:
                before = follower.last.run
                follower.attempt(job, stop)
                if follower.last.run != before:
                    on_run(follower.last)
            stop.wait(max(began + following.every - time.monotonic(), min(following.every, _LEAST_PAUSE)))
        for job in () if stop.is_asked else follower.jobs:
            if job.error:  # A scheduler must not take this time for a success.
                raise job.error
        return follower.last


@dataclass
class _Job:
    """Each backs off alone, so a cluster or a broker that is down does not stop the runs of files."""

    work: Callable[[Warehouse], None]
    outlived: tuple[type[CdclogError], ...]  # any other error needs a person, and ends the command
    failures: int = 0
    error: CdclogError | None = None  # of the last attempt
    not_before: float = 0


class _Follower(ExitStack):
    def __init__(self, settings: Settings, following: Following) -> None:
        super().__init__()
        self._settings, self._following = settings, following
        self._warehouse: Warehouse | None = None
        self._exported = self._compacted = -1  # as of which run
        self._expiry_due = math.inf
        self.last = RunSummary(None, InputCounts())
        self._inputs = {
            name: [
                given for given in following.inputs if source_name(following.options.format, given) == name
            ]
            for name in SOURCES
        }
        schemas = self._inputs.pop(CASSANDRA)  # Each poll needs them as they are then.
        polls = (partial(self._poll, [*schemas, *inputs]) for inputs in self._inputs.values() if inputs)
        self.jobs = [_Job(poll, (PlatformError, MissingInputError)) for poll in polls]
        self.jobs += [_Job(self._export, (CdclogError,))] if settings.kafka_brokers is not None else []
        self.jobs += [_Job(self._compact, (CdclogError,))]

    def start(self) -> None:
        """What is wrong now is more likely a mistake than an outage, so nothing here is retried."""
        self._warehouse = warehouse = self.enter_context(Warehouse(self._settings, create=True))
        with explained(warehouse):
            schema = self._following.schema_file
            schema_files = [schema] if schema and source_name(None, schema) != CASSANDRA else []
            find_files([*self._inputs[FILES], *schema_files], warehouse.root)
            self._compacted = warehouse.state.runs.last_published()
            importing = preload()
            Executors(warehouse).spark  # noqa: B018
            importing.join()
        logger.info("Following, every %gs", self._following.every)

    def attempt(self, job: _Job, stop: _Stop) -> None:
        if stop.is_asked or (began := time.monotonic()) < job.not_before:
            return
        try:
            self._warehouse = self._warehouse or self.enter_context(Warehouse(self._settings))
            with explained(self._warehouse):
                job.work(self._warehouse)
            job.failures, job.error = 0, None
        except DivergedError:
            raise
        except job.outlived as error:
            if stop.is_asked:  # A signal to the whole process group ends the JVM too.
                return
            self._require_spark(error)
            self._warehouse = None
            self.close()  # Its connections may be broken.
            job.failures, job.error = job.failures + 1, error
            # A job that fails by timing out still leaves most of the time to the others.
            wait = min(2 ** min(job.failures, 8), _LONGEST_BACKOFF) + min(4 * (time.monotonic() - began), 300)
            job.not_before = time.monotonic() + wait
            logger.warning("%s; trying again in %.0fs", error, wait)

    @staticmethod
    def _require_spark(cause: CdclogError) -> None:
        if py4j_bridge.has_stopped():
            raise PlatformError(f"Spark has stopped: {cause}. Nothing is lost: start this command again")

    def _poll(self, inputs: list[str], warehouse: Warehouse) -> None:
        following = self._following
        summary = run_pipeline(warehouse, inputs, following.schema_file, following.options, is_polling=True)
        if summary.run is not None or self.last.run is None:
            self.last = summary

    def _export(self, warehouse: Warehouse) -> None:
        run = warehouse.state.runs.last_published()
        if run != self._exported or time.monotonic() >= self._expiry_due:
            export_to_topics(warehouse)
            self._exported = run
            if sends_expiry(self._settings):
                self._expiry_due = time.monotonic() + self._settings.expiry_interval / SECOND

    def _compact(self, warehouse: Warehouse) -> None:
        """By the runs' numbers, so that it also comes due across restarts."""
        run = warehouse.state.runs.last_published()
        if run // RUNS_PER_COMPACTION > self._compacted // RUNS_PER_COMPACTION:
            compact_files(warehouse)
            py4j_bridge.collect_garbage()
            self._compacted = run


class _Stop:
    """The first signal lets the run under way finish. A second interrupts it."""

    is_asked = False

    def listen(self) -> None:
        for number in _SIGNALS if threading.current_thread() is threading.main_thread() else ():
            signal.signal(number, self._ask)

    def _ask(self, *_: object) -> None:
        if self.is_asked:
            raise KeyboardInterrupt
        self.is_asked = True

    def wait(self, seconds: float) -> None:
        """A handler must take no lock, so it cannot set an Event."""
        end = time.monotonic() + seconds
        while not self.is_asked and (left := end - time.monotonic()) > 0:
            time.sleep(min(left, 0.1))


@contextmanager
def _stop_on_signal() -> Iterator[_Stop]:
    before, stop = {number: signal.getsignal(number) for number in _SIGNALS}, _Stop()
    stop.listen()
    try:
        yield stop
    finally:
        for number, handler in before.items():
            if signal.getsignal(number) != handler:
                signal.signal(number, handler)


@contextmanager
def _warnings_once() -> Iterator[None]:
    """Planning says the same at every poll about a file that is left for later."""

    @lru_cache(1024)
    def first_with(message: str) -> Iterator[bool]:
        return iter([True])

    def is_new(record: logging.LogRecord) -> bool:
        return next(first_with(record.getMessage()), False)

    base.logger.addFilter(is_new)
    try:
        yield
    finally:
        base.logger.removeFilter(is_new)
