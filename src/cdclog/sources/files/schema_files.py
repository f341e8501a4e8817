"""Reads consumed schema files again, as they mean more under another keyspace, or after an upgrade."""

from contextlib import suppress
from dataclasses import replace

from cdclog.cql.schema import evolution
from cdclog.cql.schema.model import Schema, Table
from cdclog.errors import InputError
from cdclog.options import RunOptions
from cdclog.sources.files.compression import open_plain
from cdclog.sources.split_planner import SplitPlanner
from cdclog.sources.splits import Offset, SplitInput


def reread(planner: SplitPlanner, locations: list[str]) -> bool:
    """Takes only what is new, as all of it would bring back dropped tables. Returns whether there was any."""
    before, keyspace = planner.schema, planner.default_keyspace
    new_keyspace = None if keyspace in before.keyspaces else keyspace
    doubtful = list(filter(_may_lack_its_log, before.tables.values()))
    if planner.errors or not (new_keyspace or doubtful):
        return False
    declared = described(planner.options, locations)
    for table in doubtful:
        if (given := declared.tables.get(table.full_name)) and given.current.cdc.enabled:
            indexed = replace(table, log_indexes=given.log_indexes, logs_for_indexes=given.logs_for_indexes)
            with suppress(InputError):  # It has since been altered so that it can have no log.
                planner.schema = evolution.with_cdc(planner.schema, indexed, given.current.cdc)
    if new_keyspace:
        planner.schema = _with_keyspace_of(planner.schema, declared, new_keyspace)
    return planner.schema != before


def described(options: RunOptions, locations: list[str]) -> Schema:
    fresh = SplitPlanner(Schema(), options, declared=Schema())
    for location in locations:
        # A file that builds on the stored schema has errors here, which were none when it was consumed.
        with suppress(InputError), open_plain(location) as stream:
            fresh.scan(SplitInput(location), stream, Offset(), 0, is_final=True)
    return fresh.schema


def _may_lack_its_log(table: Table) -> bool:
    """Earlier releases took neither `cdc = true` nor an index as asking for one."""
    return not any(version.stated_cdc or version.cdc.enabled for version in table.versions)


def _with_keyspace_of(schema: Schema, other: Schema, keyspace: str) -> Schema:
    for foreign in set(other.keyspaces) - {keyspace}:
        other = other.without("keyspace", foreign)
    schema = replace(
        schema, types=schema.types | other.types, keyspaces=(*schema.keyspaces, *other.keyspaces)
    )
    for id_, table in enumerate(other.tables.values(), schema.tables_created + 1):
        schema = replace(schema, tables_created=id_).with_table(replace(table, id=id_))
    for what, causes in other.passed_over.items():
        for key, cause in causes.items():
            schema = schema.passing_over(what, key, cause)
    return schema
