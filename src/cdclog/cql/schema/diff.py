"""How a definition differs from the stored one, in what matters to the log, and the ALTERs that mend it."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Literal, NamedTuple

from cdclog.cql.parser.lexer import CqlError
from cdclog.cql.schema import compatibility
from cdclog.cql.schema.describe import cdc_option, column_definition
from cdclog.cql.schema.model import CdcOptions, Column, Role, Table, Version
from cdclog.cql.types import UserType, quoted
from cdclog.cql.values.literals import identifier, type_name


class Difference(NamedTuple):
    kind: Literal["addition", "key", "ttl", "cdc", "storage", "other"]
    subject: str
    given: str
    stored: str
    mends: tuple[str, ...] = ()  # none, if no statement can

    def __str__(self) -> str:
        given, stored = self.given or "absent", self.stored or "absent"
        return f"{self.subject} is {given} here, but {stored} in the stored schema"


def mends(differences: list[Difference]) -> list[str]:
    return list(dict.fromkeys(mend for difference in differences for mend in difference.mends))


def refusal(what: str, differences: list[Difference], at: int) -> CqlError:
    remedy = f"To follow it, first run a file that says: {' '.join(mends(differences))}"
    if any(difference.kind == "cdc" for difference in differences):
        remedy += " That resets the images, so give again any option that set them."
    if stuck := [difference.subject for difference in differences if not difference.mends]:
        remedy = f"No ALTER can change {' or '.join(stuck)}: to start afresh, DROP the {what} in an input"
        if what.startswith("type "):
            remedy += ", after the columns and types that use it"
    return CqlError(f"{what} already exists, and differs: {'; '.join(map(str, differences))}. {remedy}", at)


def between_types(stored: UserType, given: UserType) -> list[Difference]:
    """Fields never move, and are never removed."""
    alter, found = f"ALTER TYPE {identifier(stored.keyspace, stored.name)}", []
    for n in range(max(len(stored.items), len(given.items))):
        subject, new, old = f"field {n + 1}", _field(given, n), _field(stored, n)
        if not old:
            add = f"{alter} ADD {identifier(given.names[n])} {type_name(given.items[n])};"
            found.append(Difference("addition", subject, new, old, (add,)))
        elif new != old:
            steps = tuple(f"{alter} {step};" for step in _field_changes(stored, given, n))
            found.append(Difference("other", subject, new, old, steps))
    return found


def _field(type_: UserType, n: int) -> str:
    return f"{quoted(type_.names[n])} {type_.items[n]}" if n < len(type_.items) else ""


def _field_changes(stored: UserType, given: UserType, n: int) -> Iterator[str]:
    if n >= len(given.items):
        return
    name, is_retyped = given.names[n], str(stored.items[n]) != str(given.items[n])
    has_moved = name != stored.names[n] and name in stored.names
    if has_moved or (is_retyped and not compatibility.keeps_order(stored.items[n], given.items[n])):
        return
    if name != stored.names[n]:
        yield f"RENAME {identifier(stored.names[n])} TO {identifier(name)}"
    if is_retyped:
        yield f"ALTER {identifier(name)} TYPE {type_name(given.items[n])}"


def between_tables(table: Table, given: Version, stored: Version | None = None) -> list[Difference]:
    """From the table's current version, unless `stored` is an earlier one. In the order of their mends."""
    stored, alter = stored or table.current, f"ALTER TABLE {identifier(table.keyspace, table.name)}"
    found = [*_storage(stored, given), *_columns(stored, given), *_options(table, stored, given)]
    return [one._replace(mends=tuple(f"{alter} {mend};" for mend in one.mends)) for one in found]


def _storage(stored: Version, given: Version) -> Iterator[Difference]:
    if stored.compact and not given.compact:
        yield Difference("storage", "COMPACT STORAGE", "off", "on", ("DROP COMPACT STORAGE",))
    elif given.compact and not stored.compact:
        yield Difference("storage", "COMPACT STORAGE", "on", "off")


def _columns(stored: Version, given: Version) -> Iterator[Difference]:
    old, new = ({c.name: c for c in version.columns if not c.is_key} for version in (stored, given))
    for name in (name for name in old if name not in new):
        yield Difference("other", f"column {quoted(name)}", "", _type(old[name]), (_drop(old[name]),))
    yield from _key("the partition key", stored.partition_key, given.partition_key)
    yield from _key("the clustering key", stored.clustering_key, given.clustering_key)
    for name in (name for name in old if name in new and _type(old[name]) != _type(new[name])):
        steps = _retype(old[name], new[name]) or (_drop(old[name]), _add([new[name]]))
        yield Difference("other", f"column {quoted(name)}", _type(new[name]), _type(old[name]), steps)
    added = [column for name, column in new.items() if name not in old]
    for column in added:
        yield Difference("addition", f"column {quoted(column.name)}", _type(column), "", (_add(added),))


def _key(subject: str, stored: list[Column], given: list[Column]) -> Iterator[Difference]:
    old, new = (", ".join(map(_with_order, key)) for key in (stored, given))
    is_alike = [c.descending for c in stored] == [c.descending for c in given]
    pairs = list(zip(stored, given, strict=True)) if is_alike else []
    if old != new:
        renamed = [(was.name, now.name) for was, now in pairs if was.name != now.name]
        has_moved = any(now == column.name for _, now in renamed for column in stored)
        steps = tuple(f"RENAME {identifier(was)} TO {identifier(now)}" for was, now in renamed)
        yield Difference("key", subject, new, old, () if has_moved else steps)
    for was, now in pairs:
        if _type(was) != _type(now):
            yield Difference("key", f"column {quoted(now.name)}", _type(now), _type(was), _retype(was, now))


def _with_order(column: Column) -> str:
    return f"{quoted(column.name)} DESC" if column.descending else quoted(column.name)


def _type(column: Column) -> str:
    return f"{column.type} static" if column.role is Role.STATIC else str(column.type)


def _drop(column: Column) -> str:
    return f"DROP {identifier(column.name)}"


def _add(columns: list[Column]) -> str:
    added = list(map(column_definition, columns))
    return f"ADD ({', '.join(added)})" if added[1:] else f"ADD {added[0]}"


def _retype(old: Column, new: Column) -> tuple[str, ...]:
    may_change = old.role is new.role and compatibility.may_become(old, new.type)
    return (f"ALTER {identifier(new.name)} TYPE {type_name(new.type)}",) if may_change else ()


def _options(table: Table, stored: Version, given: Version) -> Iterator[Difference]:
    if stored.default_ttl != given.default_ttl:
        name, ttl = "default_time_to_live", given.default_ttl
        yield Difference("ttl", name, str(ttl), str(stored.default_ttl), (f"WITH {name} = {ttl}",))
    ours, theirs = _cdc_readings(table, stored), (given.stated_cdc or given.cdc, given.cdc)
    if not any(old == new or not (old.enabled or new.enabled) for old in ours for new in theirs):
        mend = f"WITH cdc = {cdc_option(theirs[0])}"
        for (name, old), new in zip(asdict(ours[0]).items(), asdict(theirs[0]).values(), strict=True):
            if old != new:
                yield Difference("cdc", f"the cdc option {name}", str(new).lower(), str(old).lower(), (mend,))


def _cdc_readings(table: Table, version: Version) -> list[CdcOptions]:
    """The options that a definition may give without differing: first as stated, then with our overrides."""
    if version.stated_cdc:
        return [version.stated_cdc, version.cdc]
    # Earlier releases kept no record of which were stated, and took `cdc = true` for no log.
    once = [other.cdc for other in table.versions if not other.stated_cdc]
    return [*once, *(replace(cdc, enabled=True) for cdc in once if cdc == CdcOptions())]
