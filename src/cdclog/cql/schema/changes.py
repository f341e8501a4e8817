"""What has changed from one schema to a later one, in words."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import NamedTuple

from cdclog.cql.schema.model import CdcOptions, Column, Role, Schema, Table, Version
from cdclog.cql.types import quoted


class Change(NamedTuple):
    text: str
    option: str | None = None  # the run's option that made it, if no statement did


def changes(old: Schema, new: Schema, overrides: Mapping[str, object]) -> Iterator[Change]:
    """`overrides` are the cdc options that the run sets, by name."""
    yield from (Change(f"keyspace {name}: dropped") for name in old.keyspaces if name not in new.keyspaces)
    yield from (Change(f"keyspace {name}: created") for name in new.keyspaces if name not in old.keyspaces)
    yield from (Change(f"type {name}: dropped") for name in old.types if name not in new.types)
    for name, (*_, type_) in new.types.items():
        if name not in old.types or old.types[name][-1] != type_:
            fields = (f"{quoted(n)} {t}" for n, t in zip(type_.names, type_.items, strict=True))
            yield Change(f"type {name}: {'now' if name in old.types else 'created with'} {', '.join(fields)}")
    yield from (Change(f"table {name}: dropped") for name, t in old.tables.items() if not new.still_has(t))
    for name, table in new.tables.items():
        before = old.tables[name] if old.still_has(table) else None
        if before is not table:
            own = _altered(before, table, overrides) if before else _created(table, overrides)
            yield from (change._replace(text=f"table {name}: {change.text}") for change in own)
    for kind, causes in new.passed_over.items():
        yield from (Change(f"{kind} {n}: passed over") for n in causes if not old.why_passed_over(kind, n))


def cdc_in_words(cdc: CdcOptions) -> str:
    named = (f"{name} {_word(value)}" for name, value in asdict(cdc).items() if name != "enabled")
    return ", ".join(named) if cdc.enabled else "off"


def _created(table: Table, overrides: Mapping[str, object]) -> Iterator[Change]:
    version = table.current
    stated = version.stated_cdc or version.cdc
    yield Change(f"created with {', '.join(map(_defined, version.columns))}; cdc {cdc_in_words(stated)}")
    yield from _cdc(stated, version.cdc, overrides)


def _altered(old: Table, new: Table, overrides: Mapping[str, object]) -> Iterator[Change]:
    was, now = old.current, new.current
    yield from map(Change, _columns(was, now))
    if was.default_ttl != now.default_ttl:
        yield Change(f"default_time_to_live changed from {was.default_ttl} to {now.default_ttl}")
    if was.compact and not now.compact:
        yield Change("COMPACT STORAGE dropped")
    if was.epoch != now.epoch:
        yield Change("truncated")
    if old.log_since != new.log_since:
        yield Change("its log starts afresh")
    yield from _cdc(was.cdc, now.cdc, overrides)


def _columns(was: Version, now: Version) -> Iterator[str]:
    left, added = {column.id: column for column in was.columns}, []
    for column in now.columns:
        before = left.pop(column.id, None)
        if not before and column.is_retyped:
            namesakes = (c.id for c in left.values() if c.id == column.predecessor or c.name == column.name)
            before = left.pop(next(namesakes, -1), None)
        if not before:
            added.append(f"column {_defined(column)} added")
            continue
        if before.name != column.name:
            yield f"column {quoted(before.name)} renamed to {quoted(column.name)}"
        if (old := str(before.type)) != (new := str(column.type)):
            yield f"column {quoted(column.name)} changed from {old} to {new}"
    yield from (f"column {_defined(column)} dropped" for column in left.values())
    yield from added


def _cdc(was: CdcOptions, now: CdcOptions, overrides: Mapping[str, object]) -> Iterator[Change]:
    for (name, old), new in zip(asdict(was).items(), asdict(now).values(), strict=True):
        if old != new:
            text = f"cdc option {name} changed from {_word(old)} to {_word(new)}"
            yield Change(f"{text}, by the run's option", name) if overrides.get(name) == new else Change(text)


def _word(value: object) -> str:
    return str(value).lower()


def _defined(column: Column) -> str:
    return f"{quoted(column.name)} {column.type}{' static' if column.role is Role.STATIC else ''}"
