"""The command line that the Spark applications share."""

from __future__ import annotations

import argparse
import logging
import sys
from collections.abc import Callable
from typing import Any

from cdclog.config import load_settings
from cdclog.errors import CdclogError
from cdclog.pipeline.run import Run
from cdclog.store.warehouse import Warehouse


def main(stage: Callable[..., Any], per_generation: bool = False) -> None:
    parser = argparse.ArgumentParser(description=f"cdclog's {stage.__name__} stage, for a planned run")
    parser.add_argument("--warehouse")
    parser.add_argument("--config")
    parser.add_argument("--run", type=int, required=True)
    if per_generation:
        parser.add_argument("--generation", type=int, required=True)
    arguments = parser.parse_args()
    logging.basicConfig(format="%(name)s: %(message)s")
    logging.getLogger("cdclog").setLevel(logging.INFO)
    try:
        with Warehouse(load_settings(arguments.warehouse, arguments.config)) as warehouse:
            run = Run(warehouse, arguments.run)
            stage(run, *([run.generation(arguments.generation)] if per_generation else []))
    except CdclogError as error:
        print(f"cdclog: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
