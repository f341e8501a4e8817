"""Turns what Spark or the disk raise into one line for the user."""

import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from cdclog.credentials import masked
from cdclog.errors import CdclogError, PlatformError
from cdclog.warehouse import Warehouse

_KNOWN_CAUSES = {
    "No space left on device|disk is full": "the disk is full: free some space and run again",
    "OutOfMemoryError": "Spark ran out of memory: raise spark.driver.memory under [spark.conf]",
    r"\.metadata\.json\n[\s\S]*No content to map": (
        "a table's metadata file is empty, as after a power cut: delete the empty files in the storage's "
        "tables folder, and run `cdclog repair`"
    ),
    r"while reading .*/checkpoints/[^/\n]*/[^/\n]*\n": (
        "a checkpoint could not be read: if that happens again, run `cdclog repair`, which drops it"
    ),
}


@contextmanager
def explained(warehouse: Warehouse) -> Iterator[None]:
    """The traceback goes to a file in the warehouse folder, if there is one."""
    try:
        yield
    except (CdclogError, BrokenPipeError):
        raise
    except Exception as error:
        details = "".join(traceback.format_exception(error))
        known = (text for cause, text in _KNOWN_CAUSES.items() if re.search(cause, details))
        secrets = warehouse.settings.secrets
        message = next(known, None) or _cause(error, masked(str(error), secrets))
        with suppress(OSError):
            log = warehouse.root / "logs" / "last-error.log"
            log.parent.mkdir(exist_ok=True)
            log.write_text(masked(details, secrets), encoding="utf-8", errors="replace")
            message += f" (details in {log})"
        raise PlatformError(message) from error


def _cause(error: Exception, text: str) -> str:
    if isinstance(error, OSError):
        return f"storage failed: {text}"
    # Java and Python traces both put the root cause on the last line that names an exception.
    named = re.findall(r"(?m)^(?:Caused by: |: )?((?:\w+\.)*\w+(?:Error|Exception): .*)", text)
    if own := re.findall(r"(?m)^cdclog\.errors\.PlatformError: (.*)", text):  # raised in a task
        return str(own[-1])
    cause = named[-1] if named else f"{type(error).__name__}: {text.strip().partition(chr(10))[0]}"
    return f"the run failed with {cause[:400]}"
