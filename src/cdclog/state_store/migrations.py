"""The numbered steps that build the state store. A new warehouse takes them all, in order.

They run in one transaction, so a kill leaves the old format. A released step is never edited, and works
on stored JSON, not on classes that may have changed since.
"""

import json
import sqlite3
import uuid
from typing import Any

from cdclog import times
from cdclog.config import Settings
from cdclog.filesystem import is_same_place, without_file_scheme


def _create(db: sqlite3.Connection, settings: Settings) -> None:
    for statement in (
        "CREATE TABLE head (revision INTEGER NOT NULL, location TEXT NOT NULL, published TEXT NOT NULL)",
        """CREATE TABLE generations (
            id INTEGER PRIMARY KEY AUTOINCREMENT, start INTEGER NOT NULL, table_name TEXT,
            origin TEXT NOT NULL, range_ends BLOB NOT NULL, shard_counts BLOB NOT NULL, ids BLOB NOT NULL,
            ignore_msb INTEGER NOT NULL)""",
        """CREATE TABLE runs (
            id INTEGER PRIMARY KEY AUTOINCREMENT, status TEXT NOT NULL, revision INTEGER NOT NULL,
            holds_lock INTEGER NOT NULL, started INTEGER NOT NULL, updated INTEGER NOT NULL,
            exit_code INTEGER, error TEXT, summary TEXT)""",
        "CREATE INDEX runs_by_status ON runs (status, updated)",
        """CREATE TABLE prefixes (
            digest TEXT NOT NULL, scope TEXT NOT NULL, head TEXT NOT NULL, length INTEGER NOT NULL,
            consumed INTEGER NOT NULL, prefix TEXT NOT NULL, PRIMARY KEY (digest, scope))""",
        "CREATE INDEX prefixes_by_head ON prefixes (head, length)",
        """CREATE TABLE files (
            location TEXT PRIMARY KEY, size INTEGER NOT NULL, modified INTEGER NOT NULL,
            scope TEXT NOT NULL)""",
        "CREATE TABLE progress (table_id INTEGER PRIMARY KEY, progress TEXT NOT NULL)",
    ):
        db.execute(statement)
    db.execute("INSERT INTO head VALUES (0, ?, ?)", (settings.storage_location, '{"tables": {}}'))


def _add_identity_and_inputs(db: sqlite3.Connection, settings: Settings) -> None:
    for statement in (
        "ALTER TABLE head ADD id TEXT NOT NULL DEFAULT ''",
        "ALTER TABLE head ADD root TEXT NOT NULL DEFAULT ''",
        "ALTER TABLE head ADD storage TEXT NOT NULL DEFAULT ''",
        "ALTER TABLE runs ADD has_leftovers INTEGER NOT NULL DEFAULT 0",
        "CREATE INDEX runs_with_leftovers ON runs (id) WHERE has_leftovers",
        "ALTER TABLE files ADD digest TEXT",
        "CREATE INDEX attempted_prefixes ON prefixes (digest) WHERE NOT consumed",
        "CREATE INDEX files_by_size ON files (size)",
        "CREATE INDEX files_by_digest ON files (digest)",
        "CREATE TABLE scripts (digest TEXT PRIMARY KEY, statements INTEGER NOT NULL, location TEXT NOT NULL)",
        """CREATE TABLE inputs (
            run INTEGER NOT NULL, first_statement INTEGER NOT NULL, location TEXT NOT NULL,
            digest TEXT NOT NULL, PRIMARY KEY (run, first_statement))""",
        # A run that has not yet decided to publish has no manifest, so it must be planned again.
        "UPDATE runs SET revision = -1 WHERE status IN ('running', 'failed')",
    ):
        db.execute(statement)
    location, text = db.execute("SELECT location, published FROM head").fetchone()
    location, published = without_file_scheme(location), json.loads(text)
    for stored in published["tables"].values():
        stored["in_upkeep"] = stored["needs_upkeep"]
        _add_watermark(stored, settings, can_read=is_same_place(location, settings.storage_location))
    db.execute(
        "UPDATE head SET id = ?, root = ?, storage = ?, location = ?, published = ?",
        (str(uuid.uuid4()), str(settings.warehouse), location, location, json.dumps(published)),
    )


def _add_watermark(stored: dict[str, Any], settings: Settings, can_read: bool) -> None:
    """It was the latest logged timestamp, however implausible."""
    found = [end for span in stored["spans"].values() for end in span]
    limit = times.now() + times.PLAUSIBLE_SKEW
    last = max(found, default=times.BEGINNING)
    if last > limit and stored["log"] and can_read:
        from cdclog.iceberg.refs import SnapshotRef
        from cdclog.iceberg.scan import scan

        column = "cdc$writetime"
        rows = scan(SnapshotRef(**stored["log"]), settings.catalog, [column], [(column, "<", limit + 1)])
        found += [int(batch[column].cast("int64").to_numpy().max()) for batch in rows]
    plausible = [time for time in found if time <= limit and not times.is_implausibly_old(time)]
    stored["watermark"] = max(plausible, default=times.BEGINNING)
    if last > limit:
        stored["future"] = (limit + 1 if can_read else stored["watermark"] + 1, last)


def _list_outputs(db: sqlite3.Connection, settings: Settings) -> None:
    renamed = {
        "horizon": "compaction_watermark",
        "folded_run": "compacted_run",
        "folded_epoch": "compacted_epoch",
        "needs_upkeep": "needs_maintenance",
        "in_upkeep": "in_maintenance",
        "waiting": "pending",
    }
    published = json.loads(db.execute("SELECT published FROM head").fetchone()[0])
    for id_, stored in published["tables"].items():
        stored["outputs"] = {name: ref for name in ("writes", "log") if (ref := stored.pop(name))}
        published["tables"][id_] = {renamed.get(key, key): value for key, value in stored.items()}
    db.execute("UPDATE head SET published = ?", (json.dumps(published),))
    # What a run saves between its stages has changed too, so one that is under way must be planned again.
    db.execute("UPDATE runs SET revision = -1 WHERE status IN ('running', 'failed')")


# The n-th step makes format version n.
MIGRATIONS = (_create, _add_identity_and_inputs, _list_outputs)
