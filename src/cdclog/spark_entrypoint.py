"""The command lines of the Spark applications."""

import argparse
import json
import logging
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from cdclog import serde
from cdclog.config import load_settings
from cdclog.errors import CdclogError, PlatformError
from cdclog.execution.daemon import prefer_installed_pyspark
from cdclog.pipeline.context import RunContext
from cdclog.state_store.lineage import DagRun, started_by
from cdclog.warehouse import Warehouse

_HEARTBEAT_SECONDS = 600

logger = logging.getLogger(__name__)


def main(stage: Callable[..., Any], per_generation: bool = False) -> None:
    parser = _parser(f"cdclog's {stage.__name__} stage, for a planned run")
    parser.add_argument("--run", type=int, required=True)
    if per_generation:
        parser.add_argument("--generation", type=int, required=True)
    arguments = parser.parse_args()
    with _application(arguments) as warehouse:
        run = RunContext(warehouse, arguments.run)
        generations = [run.generation(arguments.generation)] if per_generation else []
        _in_background(_keep_alive, warehouse, run.record.id)
        stage(run, *generations)


def expire_main() -> None:
    from cdclog.maintenance.expire import expire

    parser = _parser("cdclog's retention and compaction")
    parser.add_argument("--dry-run", action="store_true")
    arguments = parser.parse_args()
    with _application(arguments) as warehouse:
        logger.info("%s", serde.dumps(expire(warehouse, arguments.dry_run)).decode())


def export_main() -> None:
    from cdclog.sinks.change_events import export_to_topics

    with _application(_parser("cdclog's export of change events to Kafka").parse_args()) as warehouse:
        export_to_topics(warehouse)


def follow_main() -> None:
    from cdclog.follow import Following, follow

    parser = _parser("cdclog's runs, for as long as there is new input")
    parser.add_argument("--following", required=True, help="as JSON")
    arguments = parser.parse_args()
    with _application(arguments) as warehouse:
        following = serde.loads(Following, arguments.following)
        follow(warehouse.settings, following, lambda summary: logger.info("Published run %d", summary.run))


def revert_main() -> None:
    from cdclog.maintenance.revert import revert

    _removal_main(revert)


def erase_main() -> None:
    from cdclog.maintenance.erase import erase

    _removal_main(erase)


def _removal_main(command: Callable[..., Any]) -> None:
    from cdclog.pipeline.summary import removal_lines

    parser = _parser(f"cdclog's {command.__name__}")
    parser.add_argument("--request", type=json.loads, required=True, help="its arguments, as JSON")
    arguments = parser.parse_args()
    with _application(arguments) as warehouse:
        logger.info("%s", "\n".join(removal_lines(command(warehouse, **arguments.request))))


def _parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--warehouse")
    parser.add_argument("--config")
    parser.add_argument("--dag-run", type=partial(serde.loads, DagRun), help="as JSON, for the runs' lineage")
    return parser


@contextmanager
def _application(arguments: argparse.Namespace) -> Iterator[Warehouse]:
    logging.basicConfig(format="%(name)s: %(message)s")
    logging.getLogger("cdclog").setLevel(logging.INFO)
    if "PYSPARK_GATEWAY_PORT" in os.environ:
        prefer_installed_pyspark()
        _in_background(_exit_with_parent, os.getppid())
    try:
        with (
            Warehouse(load_settings(arguments.warehouse, arguments.config)) as warehouse,
            started_by(arguments.dag_run),
        ):
            yield warehouse
    except CdclogError as error:
        if error.__cause__:  # A worker may have no warehouse folder to keep it in.
            traceback.print_exception(error.__cause__)
        print(f"cdclog: {error}", file=sys.stderr)
        sys.exit(error.exit_code)


def _in_background(work: Callable[..., None], *arguments: object) -> None:
    threading.Thread(target=work, args=arguments, daemon=True).start()


def _exit_with_parent(parent: int) -> None:
    """Airflow stops a task by killing the JVM, which would leave this process holding its locks."""
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(PlatformError.exit_code)


def _keep_alive(warehouse: Warehouse, run: int) -> None:
    """`expire` takes a silent run for dead, and a stage may last for hours."""
    while True:
        time.sleep(_HEARTBEAT_SECONDS)
        with suppress(PlatformError):  # The stage will meet that itself, if it lasts.
            warehouse.state.runs.touch(run)
