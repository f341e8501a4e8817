"""Stores the sources' offsets, and which input each statement of a run came from."""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeVar

from sqlalchemy import bindparam, func, select, text, true

from cdclog import serde
from cdclog.state_store.database import Database
from cdclog.state_store.tables import files, inputs, prefixes, progress, scripts, segments

T = TypeVar("T")
SET_ASIDE = "set aside"  # the scope of a file that `revert` has told every run to pass over


@dataclass(frozen=True)
class Prefix:
    """A file's bytes up to the end of a statement, and what a reader needs to resume there."""

    digest: str
    scope: str  # the table that its rows were read for; empty if the file names its own tables
    head: str  # the digest of its first 2**n bytes, by which it is looked up; format 1 left some empty
    length: int
    line: int
    column: int
    keyspace: str | None
    read_from: int  # where the run that first saw it began to read
    clock: int  # the timestamp assigned to the statement there
    location: str = ""  # of the file that it was read from; format 1 did not say
    has_reset: bool = False  # a TRUNCATE or a DROP
    has_schema: bool | None = None  # statements, from `read_from` on; format 7 and before did not say


class SeenFile(NamedTuple):
    location: str
    size: int
    modified: int  # -1 if its end was left for later
    scope: str  # the table that the run named; for a file that was refused, all its options
    digest: str | None = None  # of the prefix that it held; empty for none, and None from format 1
    run: int | None = None  # that saw it, if planning began one


class ScriptMark(NamedTuple):
    """A fingerprint of a script's first statements, without their comments and spacing."""

    digest: str
    statements: int
    location: str


class RunInput(NamedTuple):
    """Where a run's statements came from, from this number up to the next input's."""

    first_statement: int
    location: str  # a file's, or a cluster table's
    digest: str  # of the file's prefix


class StoredInput(NamedTuple):
    """An input of a published run."""

    run: int
    first_statement: int
    end: int | None  # the next input's first statement, unless it is the run's last
    location: str
    digest: str
    mutations: dict[int, int] | None  # by table id, until it is reverted; format 7 and before did not count


def _counts(text: str | None) -> dict[int, int] | None:
    return None if text is None else {int(table): count for table, count in json.loads(text).items()}


@dataclass(frozen=True)
class SourceOffsets:
    _db: Database

    def seen(self, locations: Sequence[str]) -> dict[str, SeenFile]:
        """Those of the files that were read before, as they were then."""
        found = self._db.rows_with(select(files), files.c.location, locations)
        return {row.location: SeenFile(*row) for row in found}

    def is_whole_file(self, digest: str | None) -> bool:
        """Whether this prefix was read from its first byte, and not as the growth of another."""
        return any(not prefix.read_from for _, prefix in self.find_prefixes([digest or ""], None))

    def seen_with(self, prefix: Prefix, sizes: range) -> list[str]:
        """The files that held the prefix. Of those that format 1 saw, only the size is known."""
        # The function keeps the search on the index of sizes.
        may_have = files.c.size.between(sizes[0], sizes[-1]) & func.length(files.c.digest).is_(None)
        query = select(files.c.location).where((files.c.digest == prefix.digest) | may_have)
        return sorted(name for (name,) in self._db.rows(query))

    def prefix_lengths(self, heads: Sequence[str]) -> dict[str, set[int]]:
        found: dict[str, set[int]] = {head: set() for head in heads}
        query = select(prefixes.c.head, prefixes.c.length).distinct()
        for head, length in self._db.rows_with(query, prefixes.c.head, heads):
            found[head].add(length)
        return found

    def find_prefixes(self, digests: Sequence[str], scope: str | None) -> list[tuple[bool, Prefix]]:
        """Each with whether it is consumed, or only attempted. None matches any scope."""
        query = select(prefixes.c.consumed, prefixes.c.prefix).order_by(prefixes.c.scope)
        query = query if scope is None else query.where(prefixes.c.scope == scope)
        found = self._db.rows_with(query, prefixes.c.digest, digests)
        return [(is_consumed, serde.loads(Prefix, prefix)) for is_consumed, prefix in found]

    def mark_lengths(self) -> set[int]:
        return {count for (count,) in self._db.rows(select(scripts.c.statements).distinct())}

    def script_origin(self, digest: str) -> str | None:
        found: str | None = self._db.value(select(scripts.c.location).where(scripts.c.digest == digest))
        return found

    def record_prefixes(self, new: Collection[Prefix], consumed: bool) -> None:
        rows = (
            {"digest": p.digest, "scope": p.scope, "head": p.head, "length": p.length}
            | {"consumed": consumed, "prefix": serde.dumps(p).decode()}
            for p in new
        )
        self._db.upsert(prefixes, rows, unless=prefixes.c.consumed)
        if consumed:
            self._forget_attempts({prefix.location for prefix in new})

    def _forget_attempts(self, locations: set[str]) -> None:
        """Earlier attempts at these files must not lend their timestamps to another."""
        # Spelt as the partial index has it, or SQLite would not use that.
        rows = self._db.rows(select(prefixes.c.prefix).where(text("NOT consumed")))
        attempted = (serde.loads(Prefix, prefix) for (prefix,) in rows)
        self.forget_prefixes(prefix for prefix in attempted if prefix.location in locations)

    def forget_prefixes(self, old: Iterable[Prefix]) -> None:
        keys = [{"digest": prefix.digest, "scope": prefix.scope} for prefix in old]
        has_key = (column == bindparam(column.name) for column in prefixes.primary_key)
        self._db.change(prefixes.delete().where(*has_key), keys)

    def record_files(self, seen: Iterable[SeenFile]) -> None:
        self._db.upsert(files, (file._asdict() for file in seen))

    def forget_files(self, locations: Iterable[str]) -> None:
        is_it = files.c.location == bindparam("name")
        self._db.change(files.delete().where(is_it), [{"name": name} for name in locations])

    def record_marks(self, marks: Iterable[ScriptMark]) -> None:
        self._db.upsert(scripts, (mark._asdict() for mark in marks), unless=true())

    def record_inputs(
        self, run: int, read: Iterable[RunInput], mutations: Mapping[int, Mapping[int, int]] | None = None
    ) -> None:
        """`mutations` are counted by each input's first statement, and then by table."""

        def counts(own: RunInput) -> str | None:
            return None if mutations is None else json.dumps(mutations.get(own.first_statement, {}))

        self._db.change(
            inputs.insert(), [{"run": run, **own._asdict(), "mutations": counts(own)} for own in read]
        )

    def note_reverted(self, reverted: Iterable[tuple[int, int]]) -> None:
        """Takes the run and the first statement of each input."""
        is_it = inputs.c.run == bindparam("of"), inputs.c.first_statement == bindparam("first")
        keys = [{"of": run, "first": first} for run, first in reverted]
        self._db.change(inputs.update().where(*is_it).values(mutations="{}"), keys)

    def inputs_where(
        self, column: Literal["run", "location", "digest"], values: Sequence[object]
    ) -> list[StoredInput]:
        """In the order that they were read."""
        later = inputs.alias()
        follows = later.c.run == inputs.c.run, later.c.first_statement > inputs.c.first_statement
        end = select(func.min(later.c.first_statement)).where(*follows).scalar_subquery().label("end")
        found = [
            StoredInput(
                row.run, row.first_statement, row.end, row.location, row.digest, _counts(row.mutations)
            )
            for row in self._db.rows_with(select(inputs, end), inputs.c[column], values)
        ]
        return sorted(found, key=lambda own: (own.run, own.first_statement))

    def seen_holding(self, digests: Sequence[str]) -> list[SeenFile]:
        """The files whose content, when a run last saw it, was one of these prefixes."""
        return sorted(SeenFile(*row) for row in self._db.rows_with(select(files), files.c.digest, digests))

    def input_of(self, run: int, statement: int) -> RunInput | None:
        """Where a stored mutation came from. Format 1 did not record that."""
        query = select(inputs).where(inputs.c.run == run, inputs.c.first_statement <= statement)
        rows = self._db.rows(query.order_by(inputs.c.first_statement.desc()).limit(1))
        return RunInput(*rows[0][1:4]) if rows else None

    def table_offset(self, table: int, kind: type[T]) -> T | None:
        """For a source that keeps one offset for each table, as a dataclass of its own."""
        found = self._db.value(select(progress.c.progress).where(progress.c.table_id == table))
        return serde.loads(kind, found) if found else None

    def record_table_offsets(self, by_table: Mapping[int, object]) -> None:
        rows = ({"table_id": id_, "progress": serde.dumps(own).decode()} for id_, own in by_table.items())
        self._db.upsert(progress, rows)

    def segments(self, kind: type[T]) -> dict[str, T]:
        """By location. Only those that were there when a run last looked are kept."""
        return {location: serde.loads(kind, own) for location, own in self._db.rows(select(segments))}

    def record_segments(self, by_location: Mapping[str, object]) -> None:
        rows = (
            {"location": name, "progress": serde.dumps(own).decode()} for name, own in by_location.items()
        )
        self._db.upsert(segments, rows)

    def forget_segments(self, locations: Iterable[str]) -> None:
        is_it = segments.c.location == bindparam("name")
        self._db.change(segments.delete().where(is_it), [{"name": name} for name in locations])
