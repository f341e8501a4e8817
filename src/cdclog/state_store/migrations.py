"""The steps from each format of the state store to the next. Up to format 3 there was only SQLite.

They run in one transaction, so a kill leaves the old format. What a released step does never changes, and it
works on stored JSON, not on classes that may have changed since.
"""

import json
import uuid
from functools import partial
from pathlib import Path
from typing import Any

from sqlalchemy import (
    BigInteger,
    Column,
    Connection,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    func,
    select,
)

from cdclog import times
from cdclog.config import Settings
from cdclog.filesystem import is_same_place, without_file_scheme

# What the steps after format 4 use. Only a `Table` gets PostgreSQL's schema in front of its name.
_head = Table("head", MetaData(), Column("published"))
_runs = Table("runs", MetaData(), Column("id"), Column("status"), Column("revision"))
_PLAN_AGAIN = _runs.update().where(_runs.c.status.in_(["running", "failed"])).values(revision=-1)


def _add_identity_and_inputs(db: Connection, settings: Settings) -> None:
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
        db.exec_driver_sql(statement)
    location, stored_json = db.exec_driver_sql("SELECT location, published FROM head").one()
    location, published = without_file_scheme(location), json.loads(stored_json)
    for stored in published["tables"].values():
        stored["in_upkeep"] = stored["needs_upkeep"]
        _add_watermark(stored, settings, can_read=is_same_place(location, settings.storage_location))
    db.exec_driver_sql(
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


def _list_outputs(db: Connection, settings: Settings) -> None:
    renamed = {
        "horizon": "compaction_watermark",
        "folded_run": "compacted_run",
        "folded_epoch": "compacted_epoch",
        "needs_upkeep": "needs_maintenance",
        "in_upkeep": "in_maintenance",
        "waiting": "pending",
    }
    published = json.loads(db.exec_driver_sql("SELECT published FROM head").scalar_one())
    for id_, stored in published["tables"].items():
        stored["outputs"] = {name: ref for name in ("writes", "log") if (ref := stored.pop(name))}
        published["tables"][id_] = {renamed.get(key, key): value for key, value in stored.items()}
    db.exec_driver_sql("UPDATE head SET published = ?", (json.dumps(published),))
    # What a run saves between its stages has changed too, so one that is under way must be planned again.
    db.exec_driver_sql("UPDATE runs SET revision = -1 WHERE status IN ('running', 'failed')")


def _take_in_local_files(db: Connection, settings: Settings) -> None:
    for statement in (
        """CREATE TABLE stage_results (
            run INTEGER NOT NULL, name TEXT NOT NULL, result TEXT NOT NULL, PRIMARY KEY (run, name))""",
        "CREATE TABLE sink_offsets (id TEXT PRIMARY KEY, delivery TEXT NOT NULL)",
        "ALTER TABLE runs ADD has_rejects INTEGER NOT NULL DEFAULT 0",
        "UPDATE runs SET has_rejects = 1 WHERE json_extract(summary, '$.rejected') > 0",
    ):
        db.exec_driver_sql(statement)
    folder = settings.warehouse
    for file in _stage_results(folder):
        result = (file.parent.name, file.stem, file.read_text("utf-8", "replace"))
        db.exec_driver_sql("INSERT INTO stage_results VALUES (?, ?, ?)", result)
    for file in folder.glob("exports/*.json"):
        db.exec_driver_sql(
            "INSERT INTO sink_offsets VALUES (?, ?)", (file.stem, file.read_text("utf-8", "replace"))
        )


def _stage_results(folder: Path) -> list[Path]:
    return [file for file in folder.glob("runs/*/*.json") if file.parent.name.isdecimal()]


def remove_taken_files(folder: Path) -> None:
    """Once the step to format 4 is committed."""
    for file in (*_stage_results(folder), *folder.glob("exports/*.json")):
        file.unlink(missing_ok=True)


def _allow_checkpoints(db: Connection, settings: Settings) -> None:
    """A table starts without one. The version only keeps out releases that could not load one."""


def _drop_unverified_checkpoints(db: Connection, settings: Settings) -> None:
    """And two fields that only told the checks what they could not know."""
    published = json.loads(db.execute(select(_head)).scalar_one())
    for stored in published["tables"].values():
        stored.pop("checkpoint", None)
        stored.pop("future", None)
        stored.get("provenance", {}).pop("from_others", None)
    db.execute(_head.update().values(published=json.dumps(published)))
    db.execute(_PLAN_AGAIN)  # Its retractions lack the partition key, which the checks now need.


def _start_change_feed(db: Connection, settings: Settings) -> None:
    """Earlier runs kept no record of what they changed, so the feed starts with each log as they left it."""
    key = (Column(name, Text, primary_key=True) for name in ("table_name", "name"))
    Table("consumers", MetaData(), *key, Column("position", Integer, nullable=False)).create(db)

    published = json.loads(db.execute(select(_head)).scalar_one())
    last = db.scalar(select(func.max(_runs.c.id)).where(_runs.c.status == "published"))
    published["feed_since"] = {}
    for name, table in published.get("schema", {}).get("tables", {}).items():
        stored = published["tables"].get(str(table["id"]), {})
        if "log" in stored.get("outputs", {}):
            stored["unversioned_run"] = published["feed_since"][name] = last
    db.execute(_head.update().values(published=json.dumps(published)))
    db.execute(_PLAN_AGAIN)  # Its rows lack their commit version.


def _add_lineage_and_erasures(db: Connection, settings: Settings) -> None:
    new, key = MetaData(), partial(Column, primary_key=True)
    inputs = Table("inputs", new, Column("location", Text))
    schema = f"{name}." if (name := db.schema_for_object(inputs)) else ""
    db.exec_driver_sql(f"ALTER TABLE {schema}runs ADD lineage TEXT")
    db.exec_driver_sql(f"ALTER TABLE {schema}inputs ADD mutations TEXT")
    db.exec_driver_sql(f"ALTER TABLE {schema}files ADD run INTEGER")
    Index("inputs_by_location", inputs.c.location).create(db)
    erased = Column("run", Integer, nullable=False), Column("until", BigInteger, nullable=False)
    Table("erasures", new, key("table_name", Text), key("digest", Text), *erased).create(db)
    Table("secrets", new, key("name", Text), Column("secret", Text, nullable=False)).create(db)
    why = Column("held_back", Text), Column("run", Integer), Column("failed_run", Integer)
    Table("waiting", new, key("location", Text), Column("since", BigInteger, nullable=False), *why).create(db)
    polled = Column("time", BigInteger), Column("idle_after", Integer, nullable=False)
    Table("last_poll", new, key("id", Integer, autoincrement=False), *polled).create(db)
    db.execute(_PLAN_AGAIN)  # It has not counted each input's mutations.


def _add_segments(db: Connection, settings: Settings) -> None:
    """No stored table has a server's id yet, so its mutations keep their columns."""
    location = Column("location", Text, primary_key=True)
    Table("segments", MetaData(), location, Column("progress", Text, nullable=False)).create(db)


# By the format that each makes.
MIGRATIONS = {
    2: _add_identity_and_inputs,
    3: _list_outputs,
    4: _take_in_local_files,
    5: _allow_checkpoints,
    6: _drop_unverified_checkpoints,
    7: _start_change_feed,
    8: _add_lineage_and_erasures,
    9: _add_segments,
}
