"""`cdclog demo`: the shop's day through the whole pipeline."""

import logging
import os
import shlex
import sys

from cdclog import api
from cdclog.cli import demo_data, summaries
from cdclog.config import TableSettings, load_settings
from cdclog.engine.log_schema import OPERATION, SEQUENCE, TIME
from cdclog.errors import InputError
from cdclog.pipeline.runner import run_pipeline
from cdclog.query import arrow
from cdclog.query.output import write_table
from cdclog.warehouse import Warehouse

# Not the usual default, so that the shop never lands among someone's real tables by accident.
DEFAULT_WAREHOUSE = "demo-warehouse"

_TABLES = {"shop.*": TableSettings.model_validate({"current": True, "history": True, "decimal": "18,2"})}
_NEXT = {
    "show shop.carts --limit 20": "another table's log",
    "state shop.orders --key customer=ada --as-of 2026-03-02T12:00": "Ada's order at noon",
    "changes shop.orders --consumer me --output changes.jsonl": "the change feed; again, only what is new",
    "status": "the current and history tables, for DuckDB or Spark",
}

logger = logging.getLogger(__name__)


def run_demo(warehouse: str | None, config: str | None) -> None:
    warehouse = warehouse or os.environ.get("CDCLOG_WAREHOUSE") or DEFAULT_WAREHOUSE
    settings = load_settings(warehouse, config)
    if settings.state and not config:
        raise InputError(
            f"{settings.file} sets state: to put the demo into that database, give it as --config"
        )
    with api.open_warehouse(warehouse, config, create=True) as opened:
        if any(table.keyspace != "shop" for table in opened.state.published().schema.tables.values()):
            raise InputError(
                f"{opened.state.name} holds other tables: give the demo a --warehouse of its own"
            )
        schema, writes = demo_data.write_shop(opened.root / "demo")
    logger.info("Wrote a shop's day to %s; a fourth node joins its cluster at 13:00", writes)
    api.add_generation(demo_data.NODE_JOINS, nodes=4, warehouse=warehouse, config=config)
    with Warehouse(settings.model_copy(update={"tables": _TABLES | settings.tables})) as opened:
        print(summaries.run(run_pipeline(opened, [str(writes)], str(schema), settings.options)))

    print("\nOne order's log. Operations: 0 pre-image, 1 update, 2 insert, 5 range delete, 9 post-image.\n")
    columns = (TIME, SEQUENCE, OPERATION, "customer", "order_no", "status", "total", "tags")
    with api.open_warehouse(warehouse, config) as opened:
        published = opened.state.published()
        log_filter = arrow.LogFilter(key={"customer": demo_data.FEATURED_CUSTOMER}, columns=columns)
        log = arrow.read_log(opened, published, published.schema.find("shop.orders"), log_filter)
        write_table(log, sys.stdout, False)

    option = f"--warehouse {shlex.quote(warehouse)}"
    hints = (f"  # {purpose}\n  cdclog {command} {option}" for command, purpose in _NEXT.items())
    print("\nNext:", *hints, sep="\n")
