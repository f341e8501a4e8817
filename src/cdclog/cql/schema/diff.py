"""Says how a definition differs from the stored one, in what matters to the log."""

from dataclasses import asdict

from cdclog.cql.schema.model import Table, Version
from cdclog.cql.types import UserType, quoted


def _table_facts(version: Version) -> dict[str, str]:
    return {
        "the partition key": ", ".join(quoted(column.name) for column in version.partition_key),
        "the clustering key": ", ".join(
            quoted(c.name) + " DESC" * c.descending for c in version.clustering_key
        ),
        **{
            f"column {quoted(c.name)}": f"{c.type}{' static' * (c.role == 'static')}" for c in version.columns
        },
        **{f"the cdc option {name}": str(value).lower() for name, value in asdict(version.cdc).items()},
        "default_time_to_live": str(version.default_ttl),
        "COMPACT STORAGE": "on" if version.compact else "off",
    }


def _type_facts(type_: UserType) -> dict[str, str]:
    fields = zip(type_.names, type_.items, strict=True)
    return {f"field {number}": f"{quoted(name)} {item}" for number, (name, item) in enumerate(fields, 1)}


def _between(stored: dict[str, str], given: dict[str, str]) -> str:
    return "; ".join(
        f"{fact} is {given.get(fact) or 'absent'} here, "
        f"but {stored.get(fact) or 'absent'} in the stored schema"
        for fact in {**stored, **given}
        if stored.get(fact) != given.get(fact)
    )


def version_difference(stored: Version, given: Version) -> str:
    return _between(_table_facts(stored), _table_facts(given))


def table_difference(stored: Table, given: Version) -> str:
    """Empty if the table has, or once had, the given definition."""
    if any(not version_difference(version, given) for version in stored.versions):
        return ""
    return version_difference(stored.current, given)


def type_difference(history: tuple[UserType, ...], given: UserType) -> str:
    """Empty if the type has, or once had, the given definition."""
    if any(_type_facts(stored) == _type_facts(given) for stored in history):
        return ""
    return _between(_type_facts(history[-1]), _type_facts(given))
