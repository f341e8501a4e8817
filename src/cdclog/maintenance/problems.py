"""What `status --check` fails for: each problem with its cause, and the command that leads out."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from cdclog.errors import QualityError
from cdclog.maintenance.failures import Failure
from cdclog.maintenance.sink_status import Sinks
from cdclog.sources.commitlog.names import is_commit_log
from cdclog.state_store.published import Published
from cdclog.state_store.runs import RunState
from cdclog.text import counted, duration
from cdclog.times import SECOND

if TYPE_CHECKING:
    from cdclog.maintenance.status import Status

RUN, LAG, TOPIC, CONSUMER, ERASURE, SEGMENT = KINDS = "run", "lag", "topic", "consumer", "erasure", "segment"


@dataclass(frozen=True)
class Problem:
    kind: str  # one of `KINDS`
    cause: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.cause}\n  {self.remedy}"


def problems(status: Status, failures: list[Failure], sinks: Sinks, max_lag: int | None) -> list[Problem]:
    return [
        *map(_failed_run, failures),
        *(() if max_lag is None else _lagging(status, max_lag)),
        *_topics(status, max_lag or 0),
        *map(_damaged_offset, sinks.damaged),
        *_consumers(status, max_lag),
        *_erasures(sinks.published),
        *(_segments(status) if sinks.warehouse.settings.commitlog_delete else ()),
    ]


def _failed_run(failure: Failure) -> Problem:
    run, files = failure.run, failure.files
    error = (run.error or "").partition("\n")[0]
    if run.status is RunState.PUBLISHING:
        return Problem(RUN, f"Run {run.id} stopped while publishing: {error}", "`cdclog run` finishes it.")
    held_up = f", holding up {counted(len(files), 'file')}" if files else ""
    cause = f"Run {run.id} failed{held_up}: {error}"
    # Bad input names its file. A failed check does not, but one of the files has caused it.
    suspects = files if run.exit_code == QualityError.exit_code else [f for f in files if f"{f}:" in error]
    if (lineage := run.read_lineage()) and lineage.command.startswith(("revert", "erase")):
        key = " --key COLUMN=VALUE" if lineage.command.startswith("erase") else ""
        return Problem(RUN, cause, f"Remove the cause, and repeat `cdclog {lineage.command}{key}`.")
    if not suspects:
        return Problem(RUN, cause, "Remove the cause, and give `cdclog run` the same input again.")
    if all(map(is_commit_log, suspects)):
        return Problem(
            RUN, cause, "Mend the segment or the schema and run again, or give --on-error quarantine."
        )
    revert = f"cdclog revert --file {shlex.quote(suspects[0]) if len(suspects) == 1 else 'FILE'}"
    if set(suspects) & set(failure.published):
        loss = f"`{revert}` may also take back what was published of it: see its --dry-run."
        return Problem(RUN, cause, f"Correct the file and run again. {loss}")
    return Problem(RUN, cause, f"Correct or remove the file and run again, or set it aside: `{revert}`.")


def _lagging(status: Status, max_lag: int) -> Iterator[Problem]:
    if status.last_poll is not None and (lag := status.time - status.last_poll) > max_lag:
        yield Problem(
            LAG,
            f"No run has looked for input for {_text(lag)}.",
            "Start `cdclog run`, or unpause its DAG. If it is running, see its log.",
        )
    if late := [file for file in status.waiting if status.time - file.since > max_lag]:
        yield Problem(
            LAG,
            f"{late[0].location} has waited for {_text(status.time - late[0].since)}: {late[0].detail}",
            "`cdclog status` lists what waits, and `cdclog run` reads it once it is whole and correct.",
        )
    for table in status.tables:
        if table.read_until is not None and table.lag and table.lag > max_lag:
            yield Problem(
                LAG,
                f"The last {_text(table.lag)} of the cluster's log of {table.name} are not published.",
                "Give `cdclog run` its scylla:// address. If a run has it already, see its log.",
            )


def _topics(status: Status, max_lag: int) -> Iterator[Problem]:
    for topic in (topic for topic in status.topics if topic.lag > max_lag):
        forget = f", or give it up: `cdclog expire --forget-sink {topic.id}`" if topic.id else ""
        yield Problem(
            TOPIC,
            f"The {topic.name} is {_text(topic.lag)} behind {topic.table}.",
            f"Send what it lacks: `cdclog export {shlex.quote(topic.table)} --to debezium --kafka`{forget}.",
        )


def _damaged_offset(id_: str) -> Problem:
    remedy = f"`cdclog expire --forget-sink {id_}` drops it, and the next export sends its topic everything."
    return Problem(TOPIC, f"The sink offset {id_} is damaged.", remedy)


def _consumers(status: Status, max_lag: int | None) -> Iterator[Problem]:
    """A consumer reads when it likes, so being behind is no problem unless there is a limit."""
    for table in status.tables:
        for consumer in table.consumers:
            name = shlex.quote(consumer.name)
            read = f"cdclog changes {shlex.quote(table.name)} --consumer {name}"
            forget = f"or give it up: `cdclog expire --forget-consumer {name}`."
            if consumer.expired:
                cause = f"The feed of {table.name} no longer reaches back to the consumer {name}."
                yield Problem(CONSUMER, cause, f"Load it anew: `{read} --reset`, {forget}")
            elif max_lag is not None and consumer.lag > max_lag:
                cause = f"The consumer {name} is {_text(consumer.lag)} behind {table.name}."
                yield Problem(CONSUMER, cause, f"Let it read on, as with `{read}`, {forget}")


def _erasures(published: Published) -> Iterator[Problem]:
    for name, table in sorted(published.schema.tables.items()):
        if (stored := published.stored(table)).needs_purge or stored.erased_run > published.redacted_run:
            cause = f"An erasure from {name} has not finished, so the erased values may still be stored."
            yield Problem(ERASURE, cause, "`cdclog expire` finishes it.")


def _segments(status: Status) -> Iterator[Problem]:
    """Cassandra refuses writes once these have filled its cdc_raw."""
    for name, reason in (next(iter(own.kept.items())) for own in status.segments if own.kept):
        remedy = "Mend it or the schema, and run again. Or delete it and its index, to give those writes up."
        yield Problem(SEGMENT, f"{name} is not deleted, as {reason}.", remedy)


def _text(micros: int) -> str:
    return duration(micros / SECOND)
