"""Runs a command, and turns its errors into a message and an exit code."""

import gc
import io
import logging
import os
import signal
import sys
import time
from collections.abc import Sequence
from typing import NoReturn

from cdclog.cli.arguments import build_parser
from cdclog.errors import CdclogError, PlatformError


def main() -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    code = execute(sys.argv[1:])
    gc.freeze()  # Collecting what GX and Spark have imported would hold up the exit for a second.
    sys.exit(code)


def execute(argv: Sequence[str]) -> int:
    arguments = build_parser().parse_args(argv)
    logger, progress = logging.getLogger("cdclog"), _Progress()
    logger.addHandler(progress)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        from cdclog.cli import commands

        code = getattr(commands, vars(arguments).pop("command"))(arguments) or 0
        sys.stdout.flush()
        return code
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except KeyboardInterrupt:
        _print_error("interrupted; what was published is whole, and the next run goes on from there")
        return 128 + signal.SIGINT
    except CdclogError as error:
        _print_error(str(error))
        return error.exit_code
    except OSError as error:
        _print_error(f"storage failed: {error}")
        return PlatformError.exit_code
    finally:
        logger.removeHandler(progress)
        logger.propagate = True


def _print_error(message: str, label: str = "cdclog") -> None:
    for line in message.split("\n"):
        print(f"{label}: " + "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line), file=sys.stderr)


class _Progress(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._started = time.monotonic()

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            _print_error(record.getMessage(), "warning")
        else:
            elapsed = time.monotonic() - self._started
            print(f"[{elapsed:3.0f}s] {record.getMessage()}", file=sys.stderr, flush=True)
