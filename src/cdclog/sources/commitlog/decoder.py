"""Decodes a split's mutations: passes over tables without CDC, and picks the way to read the others."""

from cdclog.sources.commitlog import serialization as s
from cdclog.sources.commitlog import single_rows
from cdclog.sources.commitlog.parts import Parts
from cdclog.sources.commitlog.tables import SYSTEM_IDS, Tables
from cdclog.sources.commitlog.updates import SCHEMA_HINT, DecodingError, PartLists, read_update, vint


class Decoder:
    """Of one split's mutations. It keeps the parts of tables that have CDC, and only the id of any other."""

    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._lists = {id_: PartLists(tables.formats[id_]) for id_ in sorted(tables.with_cdc)}
        self.skipped: list[bytes] = []
        self.errors: dict[int, str] = {}  # by offset. Some parts of such a mutation may have been kept.

    def decode(self, mutations: dict[int, bytes]) -> list[Parts]:
        """Of mutations by their offsets."""
        # A mutation starts with the number of its updates, and each of those with its table's id.
        with_one_update = {b"\1" + id_: dict[int, bytes]() for id_ in self._lists}
        found, left, size = [], dict[int, bytes](), 1 + s.ID_BYTES
        for offset, data in mutations.items():
            with_one_update.get(data[:size], left)[offset] = data
        for start, own in with_one_update.items():
            if own:
                parts, others = single_rows.decode(self._lists[start[1:]].format, own)
                found.append(parts)
                left |= {offset: own[offset] for offset in others}
        for offset, data in left.items():
            try:
                self._add(data, offset)
            except DecodingError as error:
                self.errors[offset] = str(error)
        found += (lists.finish() for lists in self._lists.values() if lists.numbers)
        return [parts for parts in found if len(parts.values)]

    def _add(self, data: bytes, offset: int) -> None:
        try:
            count, at = vint(data, 0)
            for left in range(count - 1, -1, -1):
                id_, at = data[at : at + s.ID_BYTES], at + s.ID_BYTES
                if parts := self._lists.get(id_):
                    at = read_update(data, at, parts, offset)
                elif len(id_) < s.ID_BYTES:
                    raise IndexError
                elif (end := self._passed_over(data, at, id_, bool(left))) is None:
                    return
                else:
                    at = end
            if at != len(data):
                raise IndexError
        except IndexError:
            raise DecodingError(f"this mutation does not fit its table's definition: {SCHEMA_HINT}") from None

    def _passed_over(self, data: bytes, at: int, id_: bytes, has_more: bool) -> int | None:
        """Where the next update starts, if one does and that can be known. An update has no length."""
        if id_ in SYSTEM_IDS:
            return None  # A mutation keeps to one keyspace.
        self.skipped.append(id_)
        if not has_more:
            return None
        if own := self._tables.formats.get(id_):
            try:
                return read_update(data, at, PartLists(own), 0)
            except (IndexError, DecodingError):  # Its message may name the table's columns.
                cause = "this batch cannot be read past a table without CDC whose definition is outdated"
                raise DecodingError(f"{cause}: {SCHEMA_HINT}") from None
        for hidden in (other for other in self._lists if other in data[at:]):
            name = self._lists[hidden].format.table.full_name
            cause = f"this batch writes to {name} after a table whose definition is missing"
            raise DecodingError(f"{cause}: {SCHEMA_HINT}, for the whole keyspace")
        return None
