"""`export --to cql`: writes a script that rebuilds a table, to a stream or a folder."""

import itertools
import logging
import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TextIO

from cdclog import times
from cdclog.errors import InputError
from cdclog.execution.base import Batches
from cdclog.execution.selection import Executors
from cdclog.filesystem import absolute, is_empty, written_whole
from cdclog.options import EXPORT_CHOICES
from cdclog.paths import StrPath
from cdclog.query.output import PAGE_ROWS
from cdclog.query.time_travel import MutationScan
from cdclog.sinks.formats.cql import CqlScript
from cdclog.times import BEGINNING

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ExportSummary:
    table: str
    requests: int  # statements and batches, without those for the schema
    files: int = 0


def export(
    history: MutationScan, to: str, dialect: str, ttl: str | None, since: int, output: StrPath | TextIO
) -> ExportSummary:
    ttl = ttl or ("remaining" if dialect == "cassandra" else "original")
    for option, value in {"to": to, "dialect": dialect, "ttl": ttl}.items():
        if value not in EXPORT_CHOICES[option]:
            raise InputError(f"{option} must be {' or '.join(EXPORT_CHOICES[option])}, not {value!r}")
    _check_replayable(history, since)
    now = times.now() if ttl == "remaining" else None
    script = CqlScript(history.table, dialect, since, history.until, now)
    if ttl == "original" and any(
        history.scan(["ttl"], *history.predicates, ("ttl", ">=", 1), ("time", ">=", since))
    ):
        logger.warning(
            "TTLs are exported as first given, which suits cdclog. A server would count them anew, "
            "and bring back what has expired: for a server, use --ttl remaining"
        )
    if isinstance(output, str | os.PathLike):
        return _to_folder(history, script, absolute(output))
    output.writelines(f"{text}\n" for text in script.opening())
    count = 0
    for text in script.requests(history.writes()):
        output.write(f"{text}\n")
        count += 1
    return ExportSummary(history.table.full_name, count)


def _check_replayable(history: MutationScan, since: int) -> None:
    table = history.table
    history.check_range(since)
    if not table.log_version:
        raise InputError(f"{table.full_name} has no log: it was never given cdc = {{'enabled': true}}")
    keys_only = [n for n, v in enumerate(table.versions) if v.cdc.enabled and v.cdc.delta == "keys"]
    in_range = [*history.predicates, ("time", ">=", since)]
    if table.log_version.cdc.delta == "keys" or (
        keys_only and any(history.scan(["version"], *in_range, ("version", "in", keys_only)))
    ):
        raise InputError(
            f"the log of {table.full_name} cannot be replayed: it was written with 'delta': 'keys', "
            "so it says which rows changed but not how"
        )
    if since > BEGINNING and history.follows_truncate:
        logger.warning(
            "%s was truncated. The export holds only later writes, and no TRUNCATE: "
            "a copy from before that must be emptied first",
            table.full_name,
        )


def _to_folder(history: MutationScan, script: CqlScript, folder: str) -> ExportSummary:
    if not is_empty(folder):
        raise InputError(f"{folder} must be a new or empty folder")

    def write_part(task: int, mutations: Batches) -> list[int]:
        return [_write(f"{folder}/{task + 1:05}-writes.cql", script.requests(mutations))]

    counts = history.read(Executors(history.warehouse).for_cost(history.cost)).collect(write_part)
    # It is the first by name and the last to be written, so a folder that has it is complete.
    _write(f"{folder}/00000-schema.cql", script.opening())
    return ExportSummary(history.table.full_name, sum(counts), len(counts) + 1)


def _write(location: str, texts: Iterable[str]) -> int:
    count, lines = 0, iter(texts)
    with written_whole(location) as file:
        while page := list(itertools.islice(lines, PAGE_ROWS)):
            file.write("".join(f"{text}\n" for text in page).encode())
            count += len(page)
    return count
