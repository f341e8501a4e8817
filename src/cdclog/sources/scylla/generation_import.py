"""Builds CDC generations from the rows of a cluster's system tables, live or exported by cqlsh or DSBulk."""

from __future__ import annotations

import base64
import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from cdclog.cql.parser.lexer import CqlError, excerpt
from cdclog.cql.values.scalars import parse_scalar
from cdclog.decoding import BOM
from cdclog.engine.ring.generations import NewGeneration
from cdclog.engine.ring.streams import StreamSet, first_token_after, shards_of, token_in, vnode_index_in
from cdclog.engine.ring.tokens import MAX_TOKEN
from cdclog.errors import InputError
from cdclog.sources.bad_records import FileError
from cdclog.sources.files.compression import open_plain
from cdclog.sources.files.format_selection import check_is_text
from cdclog.sources.formats.csv import DELIMITERS, CsvSplitter
from cdclog.sources.formats.json import JsonSplitter, framing_of
from cdclog.sources.splits import Layout, Offset
from cdclog.times import to_text

Record = dict[str, Any]

# The columns of each table, as COPY TO orders them when it writes no header.
_VNODE_TIMES = ("key", "time", "expired")
_VNODE_RANGES = ("time", "range_end", "streams")
_TABLET_TIMES = ("keyspace_name", "table_name", "timestamp")
_TABLET_STREAMS = (*_TABLET_TIMES, "stream_state", "stream_id")
_COLUMNS = {*_VNODE_TIMES, *_VNODE_RANGES, *_TABLET_STREAMS}
_CURRENT = 0

logger = logging.getLogger(__name__)


class IncompleteError(InputError):
    """A generation lacks some of its rows."""


def read_generations(locations: Iterable[str], ignore_msb: int) -> list[NewGeneration]:
    if not 0 <= ignore_msb < 64:
        raise InputError(f"ignore_msb must be 0 to 63, not {ignore_msb}")
    rows = _GenerationRows()
    for location in locations:
        try:
            for line, record in _records(location):
                try:
                    rows.add(record)
                except ValueError as error:
                    raise FileError(str(error), line) from None
        except FileError as error:
            raise InputError(f"{location}:{error.line}: {error}") from None
    # If no generation has streams, their file was left out.
    for table, start in sorted(rows.announced - rows.ranges.keys(), key=_by_start) if rows.ranges else ():
        rows.announced.remove((table, start))
        logger.warning(
            "%s is announced, but has no streams in these files, so it is left out: "
            "the generation before it, or else the first, covers its time",
            generation_name(table, start),
        )
    return _assembled(rows, ignore_msb)


def generations_in(records: Iterable[Record], ignore_msb: int) -> list[NewGeneration]:
    """From rows that were read from the cluster itself."""
    rows = _GenerationRows()
    try:
        for record in records:
            rows.add(record)
    except ValueError as error:
        raise InputError(f"the cluster's generations cannot be understood: {error}") from None
    return _assembled(rows, ignore_msb)


def generation_name(table: str | None, start: int) -> str:
    return f"{f'the stream set of {table}' if table else 'the generation'} that starts at {to_text(start)}"


def _by_start(key: tuple[str | None, int]) -> tuple[int, str]:
    return key[1], key[0] or ""


def _assembled(rows: _GenerationRows, ignore_msb: int) -> list[NewGeneration]:
    found = []
    for table, start in sorted({*rows.announced, *rows.ranges}, key=_by_start):
        try:
            found.append(NewGeneration(start, table, rows.streams(table, start, ignore_msb)))
        except ValueError as error:
            raise IncompleteError(f"{generation_name(table, start)} is incomplete: {error}") from None
    if not found:
        raise InputError("these files describe no generation")
    return found


class _GenerationRows:
    """Both members are keyed by table (None with vnodes) and start."""

    def __init__(self) -> None:
        self.announced: set[tuple[str | None, int]] = set()
        self.ranges: defaultdict[tuple[str | None, int], dict[int, list[bytes]]] = defaultdict(dict)

    def add(self, record: Record) -> None:
        if record.keys() >= set(_VNODE_RANGES):
            end = parse_scalar("bigint", str(record["range_end"]))
            self._add_range((None, _micros(record["time"])), end, _stream_ids(record["streams"]))
        elif record.keys() >= set(_TABLET_TIMES):
            key = f"{record['keyspace_name']}.{record['table_name']}", _micros(record["timestamp"])
            if "stream_id" not in record:
                self.announced.add(key)
            elif str(record.get("stream_state")) not in ("0", "1", "2"):
                raise ValueError("stream_state must be 0, 1 or 2")
            elif int(record["stream_state"]) == _CURRENT:
                id_ = _stream_id(record["stream_id"])
                self._add_range(key, token_in(id_), [id_])
            else:
                self.ranges.setdefault(key, {})
        elif "time" in record and record.keys() <= set(_VNODE_TIMES):
            self.announced.add((None, _micros(record["time"])))
        else:
            raise ValueError(
                "this is no row of cdc_generation_timestamps, cdc_streams_descriptions_v2, "
                "cdc_timestamps or cdc_streams"
            )

    def _add_range(self, key: tuple[str | None, int], end: int, ids: list[bytes]) -> None:
        if self.ranges[key].setdefault(end, ids) != ids:
            raise ValueError(f"the range that ends at {end} was given before, with other streams")

    def streams(self, table: str | None, start: int, ignore_msb: int) -> StreamSet:
        ranges = sorted(self.ranges[table, start].items())
        if not ranges:
            source = "cdc_streams" if table else "cdc_streams_descriptions_v2"
            raise ValueError(f"give its streams too, from {source}")
        # A tablet set shows its own completeness, so its timestamps are needed only if some were given.
        needs_timestamp = not table or any(name == table for name, _ in self.announced)
        if needs_timestamp and (table, start) not in self.announced:
            source = "cdc_timestamps" if table else "cdc_generation_timestamps"
            raise ValueError(f"no row of {source} announces it, and the cluster writes that row last")
        if table and ranges[-1][0] != MAX_TOKEN:
            raise ValueError(f"no current stream covers the tokens after {ranges[-1][0]}")
        if not table:
            _check_ring(ranges)
        return StreamSet.of([(end, _by_shard(ids, end, ignore_msb)) for end, ids in ranges], ignore_msb)


def _check_ring(ranges: list[tuple[int, list[bytes]]]) -> None:
    for index, (end, ids) in enumerate(ranges):
        if not ids:
            raise ValueError(f"the range that ends at {end} has no streams")
        if (claimed := vnode_index_in(ids[0])) != index:
            raise ValueError(
                f"a range is missing: the one that ends at {end} is vnode {claimed}, not {index}"
            )
    # Indexes cannot show that the last ranges are missing, but some stream has its range's first token.
    joins = [first_token_after(ranges[n - 1][0]) in map(token_in, ids) for n, (_, ids) in enumerate(ranges)]
    if len(joins) > 1 and all(joins[1:]) and not joins[0]:
        raise ValueError(f"the ranges after {ranges[-1][0]} are missing")


def _by_shard(ids: list[bytes], end: int, ignore_msb: int) -> list[bytes]:
    """An id's token tells its shard, except that a shard with no token in the range has the range's end."""
    if len(ids) == 1:
        return ids
    shards = shards_of(np.array(list(map(token_in, ids))), np.full(len(ids), len(ids)), ignore_msb).tolist()
    placed: dict[int, bytes] = {}
    idle = []
    for shard, id_ in sorted(zip(shards, ids, strict=True), key=lambda pair: token_in(pair[1]) == end):
        if shard not in placed:
            placed[shard] = id_
        elif token_in(id_) == end:
            idle.append(id_)
        else:
            raise ValueError(
                f"two streams of the range that ends at {end} belong to one shard: "
                f"a stream is missing, or the cluster's ignore_msb is not {ignore_msb}"
            )
    return [placed.get(shard) or idle.pop() for shard in range(len(ids))]


def _micros(cell: Any) -> int:
    try:
        micros = int(parse_scalar("timestamp", str(cell).strip())) * 1000
    except ValueError as error:
        raise ValueError(f"{excerpt(str(cell))} is not a timestamp: {error}") from None
    if not 0 < micros < 2**57:
        raise ValueError(f"no generation can start at {excerpt(str(cell))}")
    return micros


def _stream_ids(cell: Any) -> list[bytes]:
    ids = cell if isinstance(cell, list) else re.findall(r"[\w+/=]+", str(cell or ""))
    return sorted(set(map(_stream_id, ids)))


def _stream_id(cell: Any) -> bytes:
    text = str(cell).strip()
    if re.fullmatch(r"0[xX][0-9a-fA-F]{32}", text):
        return bytes.fromhex(text[2:])
    if re.fullmatch(r"[A-Za-z0-9+/]{22}==", text):
        return base64.b64decode(text)
    raise ValueError(f"{excerpt(text)} is not a stream id: 16 bytes, in hex or Base64")


def _records(location: str) -> Iterator[tuple[int, Record]]:
    """Each with its line. One file may hold the exports of several tables."""
    with open_plain(location) as stream:
        text = stream.read().replace(BOM, b"")
    check_is_text(text)
    return (_json_records if text.lstrip().startswith((b"{", b"[")) else _csv_records)(text)


def _json_records(text: bytes) -> Iterator[tuple[int, Record]]:
    splitter = JsonSplitter(Layout(framing="cqlsh" if framing_of(text) == "cqlsh" else "objects"))
    for line, column, record in splitter.records(Offset(), text):
        try:
            yield line, {key.lower(): value for key, value in splitter.load(record).items()}
        except CqlError as error:
            raise FileError(str(error), *error.place(record.decode(errors="replace"), line, column)) from None


def _csv_records(text: bytes) -> Iterator[tuple[int, Record]]:
    outside_sets = re.sub(rb"[{\[].*[}\]]", b"", text[:100_000]).decode(errors="replace")
    layout = Layout(format="dsbulk", delimiter=max(DELIMITERS, key=outside_sets.count))
    header: list[str] = []
    # Spaces beside a quote are padding, and an escaped delimiter can only separate the ids of a set.
    text = re.sub(rb'(?<! ) *+" *+', b'"', re.sub(rb"\\[,;|]", b" ", text))
    for line, cells in CsvSplitter(layout).rows(text):
        if len({cell.lower() for cell in cells} & _COLUMNS) > 1 or cells == ["time"]:
            header = [cell.lower() for cell in cells]
        else:
            named = zip(header or _default_header(cells), cells, strict=False)
            yield line, {name: cell.replace("\\", "") for name, cell in named if name}


def _default_header(cells: list[str]) -> tuple[str, ...]:
    if len(cells) == len(_TABLET_STREAMS):
        return _TABLET_STREAMS
    if len(cells) != 3:
        return ()
    if cells[2].startswith(("{", "[")):
        return _VNODE_RANGES
    is_vnode = cells[0] == "timestamps" and not re.fullmatch(r"[A-Za-z]\w*", cells[1])
    return _VNODE_TIMES if is_vnode else _TABLET_TIMES
