"""Moves a state store from SQLite into PostgreSQL, row for row.

The copy says that it was written at the folder, so nothing uses it until `relocate` has adopted it. Until the
file is renamed, the folder's is the warehouse, and the copy may be made again.
"""

from contextlib import closing, suppress
from pathlib import Path

from sqlalchemy import Connection, MetaData, select

from cdclog.errors import InputError
from cdclog.filesystem import flush, is_same_place
from cdclog.state_store.database import Database
from cdclog.state_store.sqlite import CATALOG_FILE, MOVED, STATE_FILE, Sqlite
from cdclog.state_store.tables import head, metadata

_ROWS_AT_ONCE = 200


def require_free(target: Database, folder: Path) -> None:
    if target.version() and not is_same_place(target.value(select(head.c.root)), str(folder)):
        raise InputError(
            f"{target.name} already holds a warehouse, so the one in {folder} cannot move there: set state "
            "to an empty database. To relocate the one in the database, give another --warehouse"
        )


def move_state(folder: Path, target: Database) -> None:
    """The caller holds the folder's lock."""
    target.prepare()
    with closing(Sqlite(folder)) as state, state.transaction() as source:
        with target.transaction() as connection:
            require_free(target, folder)
            _copy(metadata, source, connection)
            target.set_version(state.version())
            if (folder / CATALOG_FILE).exists():
                with closing(Sqlite(folder, CATALOG_FILE)) as catalog, catalog.connect() as source:
                    (tables := MetaData()).reflect(source)
                    _copy(tables, source, connection)
        # SQLite refuses to write to a file that was renamed, which stops any process that has it open.
        for name in (CATALOG_FILE, STATE_FILE):
            with suppress(FileNotFoundError):
                (folder / name).replace(folder / f"{name}{MOVED}")
    flush(str(folder / f"{STATE_FILE}{MOVED}"))


def _copy(tables: MetaData, source: Connection, target: Connection) -> None:
    tables.drop_all(target)
    tables.create_all(target)
    for table in tables.sorted_tables:
        for rows in source.execute(select(table)).mappings().partitions(_ROWS_AT_ONCE):
            target.execute(table.insert(), [dict(row) for row in rows])
