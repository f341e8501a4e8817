"""The state store's tables, in the current format. A change here takes a migration."""

from functools import partial

from sqlalchemy import BigInteger, Boolean, Column, Index, Integer, LargeBinary, MetaData, Table, Text, text

metadata = MetaData()

# Numbers are given out in transactions, one after another, so no table needs a sequence.
_key = partial(Column, primary_key=True, autoincrement=False)
_required = partial(Column, nullable=False)

head = Table(  # has one row
    "head",
    metadata,
    _required("revision", BigInteger),
    _required("location", Text),
    _required("published", Text),
    _required("id", Text),
    _required("root", Text),
    _required("storage", Text),
)
generations = Table(
    "generations",
    metadata,
    _key("id", Integer),
    _required("start", BigInteger),
    Column("table_name", Text),
    _required("origin", Text),
    _required("range_ends", LargeBinary),
    _required("shard_counts", LargeBinary),
    _required("ids", LargeBinary),
    _required("ignore_msb", Integer),
)
runs = Table(
    "runs",
    metadata,
    _key("id", Integer),
    _required("status", Text),
    _required("revision", BigInteger),
    _required("holds_lock", Boolean),
    _required("started", BigInteger),
    _required("updated", BigInteger),
    Column("exit_code", Integer),
    Column("error", Text),
    Column("summary", Text),
    _required("has_leftovers", Boolean),
    _required("has_rejects", Boolean),
    Column("lineage", Text),
    Index("runs_by_status", "status", "updated"),
    Index(
        "runs_with_leftovers",
        "id",
        sqlite_where=text("has_leftovers"),
        postgresql_where=text("has_leftovers"),
    ),
)
stage_results = Table(
    "stage_results", metadata, _key("run", Integer), _key("name", Text), _required("result", Text)
)
inputs = Table(
    "inputs",
    metadata,
    _key("run", Integer),
    _key("first_statement", BigInteger),
    _required("location", Text),
    _required("digest", Text),
    Column("mutations", Text),
    Index("inputs_by_location", "location"),
)
prefixes = Table(
    "prefixes",
    metadata,
    _key("digest", Text),
    _key("scope", Text),
    _required("head", Text),
    _required("length", BigInteger),
    _required("consumed", Boolean),
    _required("prefix", Text),
    Index("prefixes_by_head", "head", "length"),
    Index(
        "attempted_prefixes",
        "digest",
        sqlite_where=text("NOT consumed"),
        postgresql_where=text("NOT consumed"),
    ),
)
files = Table(
    "files",
    metadata,
    _key("location", Text),
    _required("size", BigInteger),
    _required("modified", BigInteger),
    _required("scope", Text),
    Column("digest", Text),
    Column("run", Integer),
    Index("files_by_size", "size"),
    Index("files_by_digest", "digest"),
)
scripts = Table(
    "scripts",
    metadata,
    _key("digest", Text),
    _required("statements", BigInteger),
    _required("location", Text),
)
progress = Table("progress", metadata, _key("table_id", Integer), _required("progress", Text))
segments = Table("segments", metadata, _key("location", Text), _required("progress", Text))
sink_offsets = Table("sink_offsets", metadata, _key("id", Text), _required("delivery", Text))
consumers = Table(
    "consumers", metadata, _key("table_name", Text), _key("name", Text), _required("position", Integer)
)
waiting = Table(
    "waiting",
    metadata,
    _key("location", Text),
    _required("since", BigInteger),
    Column("held_back", Text),
    Column("run", Integer),
    Column("failed_run", Integer),
)
last_poll = Table(  # has at most one row
    "last_poll", metadata, _key("id", Integer), Column("time", BigInteger), _required("idle_after", Integer)
)

erasures = Table(
    "erasures",
    metadata,
    _key("table_name", Text),
    _key("digest", Text),
    _required("run", Integer),
    _required("until", BigInteger),
)

secrets = Table("secrets", metadata, _key("name", Text), _required("secret", Text))
