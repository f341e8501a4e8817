"""The argument parser. It imports no command, which keeps `--help` quick."""

import argparse
from importlib.metadata import version
from typing import Any

from cdclog.cli.rejects import add_rejects
from cdclog.options import CHOICES, EXPORT_CHOICES

_EXIT_CODES = "Exit codes: 0 done, 1 a check failed, 2 bad input or usage, 3 the environment failed."
_TIME = "ISO 8601 (UTC unless it names a zone) or microseconds"


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="cdclog", description="Turns CQL writes into ScyllaDB-format CDC logs.", epilog=_EXIT_CODES
    )
    parser.add_argument("--version", action="version", version=f"cdclog {version('cdclog')}")
    _add_shared(parser, default=None)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    _command(commands, "demo", "run a bundled shop's writes, and show some of their log")

    _add_run(commands)
    _add_audit(commands)
    _add_verify(commands)

    show = _command(commands, "show", "print the published log")
    _add_output(show)
    _add_key(show, "only rows with this key value, and the deletes that cover them; repeatable")
    show.add_argument("--stream", metavar="ID", help="only this stream")
    show.add_argument("--since", metavar="TIME", help=f"only writes at or after this time: {_TIME}")
    show.add_argument("--until", metavar="TIME", help="only writes before this time")
    show.add_argument("--columns", default=(), type=_names, metavar="A,B", help="only these columns")
    show.add_argument("--limit", type=int, metavar="N", help="only the first N rows of each table")
    show.add_argument(
        "--source",
        action="store_true",
        help="add cdc$run and cdc$source: the run, and the file and line or cluster, of each write",
    )

    _add_changes(commands)

    state = _command(commands, "state", "print the base table, as SELECT * would")
    _add_output(state)
    _add_key(state, "only rows with this key value; repeatable")
    state.add_argument("--as-of", metavar="TIME", help=f"the table as it was at this time: {_TIME}")
    state.add_argument("--writetime", action="store_true", help="add each column's write timestamp")
    state.add_argument("--ttl", action="store_true", help="add the seconds that each column has left")

    _add_export(commands)
    _add_generations(commands)
    _add_status(commands)
    add_rejects(commands, _command, _add_format)
    _add_removals(commands)

    expire = _command(commands, "expire", "apply each table's retention, compact files and remove leftovers")
    expire.add_argument("--dry-run", action="store_true", help="only say what would be done")
    expire.add_argument(
        "--forget-sink", metavar="ID", help="stop keeping the log for a topic that is given up"
    )
    expire.add_argument(
        "--forget-consumer", metavar="NAME", help="likewise for a consumer of the change feed"
    )

    _command(commands, "repair", "put the Iceberg tables back as they were published")
    _command(commands, "relocate", "adopt a moved, copied or restored warehouse, or move its state")

    airflow = _command(commands, "airflow", "start a local Airflow with the DAGs loaded")
    airflow.add_argument("args", nargs="*", metavar="-- ARGS", help="run Airflow's own command line instead")
    return parser


def _add_run(commands: Any) -> None:
    run = _command(commands, "run", "read new writes, then compute, check and publish their log")
    run.add_argument(
        "inputs",
        nargs="*",
        metavar="INPUT",
        help="files, folders, patterns or URIs of CQL, statement records, rows or CDC log exports; "
        "or a cluster's table, as scylla://HOST:9042/KEYSPACE.TABLE, or as cassandra://... with --snapshot",
    )
    run.add_argument(
        "--follow", action="store_true", help="keep Spark warm, and run whenever there is new input"
    )
    run.add_argument(
        "--every",
        metavar="DURATION",
        help="how often --follow looks; default: 1s, or 5s if an input is a URI",
    )
    _add_reading(run)
    run.add_argument(
        "--preimage",
        choices=CHOICES["preimage"],
        help="override the cdc option of every CDC table, or of --table; it lasts for all later runs",
    )
    run.add_argument("--postimage", action=argparse.BooleanOptionalAction, help="likewise, and it lasts too")
    run.add_argument(
        "--snapshot",
        action="store_true",
        help="load rows and statements as the table's earlier contents, and do not log them",
    )
    run.add_argument(
        "--on-error",
        choices=CHOICES["on_error"],
        help="stop at a bad record (default), or quarantine it and publish the rest",
    )
    run.add_argument(
        "--timestamp-column",
        metavar="NAME",
        help="the column of rows, or the field of statement records, that holds each write's timestamp",
    )
    run.add_argument(
        "--null-deletes",
        action=argparse.BooleanOptionalAction,
        help="a null in a row deletes the cell; by default it leaves it alone",
    )


def _add_audit(commands: Any) -> None:
    audit = _command(commands, "audit", "check an export of a ScyllaDB log, and write a report")
    audit.add_argument("inputs", nargs="+", metavar="INPUT", help="files, folders, patterns or URIs")
    _add_reading(audit)
    audit.add_argument(
        "--preimage", choices=CHOICES["preimage"], help="the log's cdc option, if it is not the schema's"
    )
    audit.add_argument("--postimage", action=argparse.BooleanOptionalAction, help="likewise")


def _add_verify(commands: Any) -> None:
    verify = _command(commands, "verify", "compare the state with a live table, and write a report")
    verify.add_argument(
        "urls", nargs="+", metavar="URL", help="cassandra://HOST:9042/KEYSPACE.TABLE, or scylla://..."
    )
    verify.add_argument(
        "--settle",
        default="1m",
        metavar="DURATION",
        help="leave out rows written since this long before the warehouse last read its input; "
        "0 judges every row; default: 1m",
    )


def _add_changes(commands: Any) -> None:
    changes = _command(commands, "changes", "print the rows that runs added to a log and removed from it")
    changes.add_argument("table", metavar="KS.T")
    _add_format(changes)
    changes.add_argument(
        "--after",
        type=int,
        metavar="RUN",
        help="only what later runs changed; default: the consumer's position, or else the start",
    )
    changes.add_argument(
        "--consumer",
        metavar="NAME",
        help="go on from its position, and store the new one once all is written",
    )
    changes.add_argument(
        "--reset", action="store_true", help="first move the consumer to --after, or to the start"
    )
    when = changes.add_mutually_exclusive_group()
    when.add_argument("--no-ack", action="store_true", help="leave the consumer's position where it is")
    when.add_argument(
        "--ack", type=int, metavar="RUN", help="print nothing, and acknowledge the changes up to this run"
    )


def _add_removals(commands: Any) -> None:
    revert = _command(commands, "revert", "take back the writes of a run or of a file")
    which = revert.add_mutually_exclusive_group(required=True)
    which.add_argument("--run", type=int, metavar="N", help="all that this run read")
    which.add_argument("--file", metavar="FILE", help="an input; one that was never published is set aside")
    revert.add_argument("--reread", action="store_true", help="have the next run read the file again")
    erase = _command(commands, "erase", "remove a partition from everything that is stored")
    erase.add_argument("table", metavar="KS.T")
    _add_key(erase, "once for each column of the partition key")
    for parser in (revert, erase):
        parser.add_argument("--dry-run", action="store_true", help="only say what would be done")


def _add_export(commands: Any) -> None:
    export = _command(commands, "export", "write a table as a CQL script, or as change events")
    export.add_argument("table", metavar="KS.T")
    export.add_argument("--to", choices=EXPORT_CHOICES["to"], default="cql", help="default: cql")
    export.add_argument("--dialect", choices=EXPORT_CHOICES["dialect"], help="for cql; default: scylla")
    export.add_argument(
        "--ttl",
        choices=EXPORT_CHOICES["ttl"],
        help="original for cdclog to read, remaining for a server; default: original, except for cassandra",
    )
    export.add_argument("--since", metavar="TIME", help=f"only writes at or after this time: {_TIME}")
    export.add_argument("--until", metavar="TIME", help="only writes before this time")
    export.add_argument(
        "--output",
        metavar="FOLDER",
        help="a new or empty folder or URI, or for debezium an export to resume; default: stdout",
    )
    export.add_argument("--brokers", metavar="HOST:PORT,...", help="for debezium: send the events to Kafka")
    export.add_argument("--kafka", action="store_true", help="likewise, to the brokers in cdclog.toml")
    export.add_argument("--prefix", help="of the topic PREFIX.KEYSPACE.TABLE; default: cdclog")


def _add_status(commands: Any) -> None:
    status = _command(commands, "status", "print tables, lag, waiting files, sinks and recent runs")
    status.add_argument("--format", choices=("table", "json", "prometheus"), default="table")
    status.add_argument(
        "--check",
        action="store_true",
        help="exit 1 if a person is needed, as after a failed run or when a topic is behind, and say why",
    )
    status.add_argument(
        "--max-lag",
        metavar="DURATION",
        help="how far tables, topics and consumers may be behind, such as 15m; "
        "default: no limit, but a topic must lack nothing",
    )


def _add_reading(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--schema",
        metavar="FILE",
        help="CQL that defines the tables, such as DESCRIBE SCHEMA's; may be given every time. "
        "For run, cassandra://HOST:9042 asks the cluster",
    )
    parser.add_argument("--table", metavar="KS.T", help="the table that rows and log exports belong to")
    parser.add_argument("--format", choices=CHOICES["format"], help="default: detected for each file")
    parser.add_argument(
        "--null-marker", metavar="TEXT", help="what stands for null in CSV, as cqlsh's NULL option"
    )
    parser.add_argument("--keyspace", metavar="KS", help="for statements that name none; default: --table's")
    layout = parser.add_argument_group(
        "what a file leaves open", "By default, each is inferred from the file."
    )
    layout.add_argument(
        "--columns", metavar="A,B", help="the column of each CSV field, in order; _ or nothing skips a field"
    )
    layout.add_argument("--delimiter", metavar="C", help="between CSV fields: one character, or tab")
    layout.add_argument("--header", action=argparse.BooleanOptionalAction, help="whether CSV has a header")
    layout.add_argument("--date-order", choices=CHOICES["date_order"], help="in dates such as 01/02/2026")
    layout.add_argument("--decimal-mark", choices=CHOICES["decimal_mark"], help="in the numbers of CSV")


def _add_generations(commands: Any) -> None:
    parent = _command(commands, "generations", "list, add or import stream generations", "list_generations")
    actions = parent.add_subparsers(title="actions", metavar="ACTION")
    _command(actions, "list", "list the generations", "list_generations")

    add = _command(actions, "add", "start a generation from a topology", "add_generation")
    add.add_argument("--start", metavar="TIME", help=f"default: now; {_TIME}")
    add.add_argument("--nodes", type=int, metavar="N", help="default: 3")
    add.add_argument("--vnodes", type=int, metavar="N", help="for each node; default: 64")
    add.add_argument("--shards", type=int, metavar="N", help="for each node; default: 4")
    add.add_argument("--table", metavar="KS.T", help="with --tablets: a stream set for this table alone")
    add.add_argument("--tablets", type=int, metavar="N", help="a power of two")

    imported = _command(actions, "import", "import a cluster's exported generations", "import_generations")
    imported.add_argument("files", nargs="+", metavar="FILE", help="CSV or JSON, from cqlsh or DSBulk")
    imported.add_argument(
        "--ignore-msb",
        type=int,
        default=12,
        metavar="BITS",
        help="the cluster's murmur3_partitioner_ignore_msb_bits; default: 12",
    )


def _command(commands: Any, name: str, summary: str, function: str = "") -> argparse.ArgumentParser:
    """Adds a command. It runs the function in `commands.py` of the same name, unless another is named."""
    parser: argparse.ArgumentParser = commands.add_parser(
        name, help=summary, description=summary[0].upper() + summary[1:] + "."
    )
    parser.set_defaults(command=function or name)
    # Suppressed, so that a value given before the command's name is not overwritten.
    _add_shared(parser, default=argparse.SUPPRESS)
    return parser


def _add_shared(parser: argparse.ArgumentParser, default: str | None) -> None:
    parser.add_argument(
        "--warehouse",
        metavar="DIR",
        default=default,
        help="default: $CDCLOG_WAREHOUSE, then cdclog.toml, then ./warehouse",
    )
    parser.add_argument(
        "--config", metavar="FILE", default=default, help="default: $CDCLOG_CONFIG, then ./cdclog.toml"
    )


def _add_output(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("table", nargs="?", metavar="KS.T", help="default: every table")
    _add_format(parser)


def _add_format(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--format",
        choices=("table", "jsonl", "csv", "parquet"),
        help="default: by the file's extension, or table",
    )
    parser.add_argument("--output", metavar="FILE", help="a file or URI; default: stdout")


def _add_key(parser: argparse.ArgumentParser, summary: str) -> None:
    parser.add_argument("--key", action="append", default=[], type=_key, metavar="COLUMN=VALUE", help=summary)


def _key(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError("write it as COLUMN=VALUE")
    return name.strip(), value


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]
