"""Every error that cdclog raises on purpose, named by what the caller should do about it."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Sequence

MAX_ERRORS_SHOWN = 20


class CdclogError(Exception):
    """The base of cdclog's errors. The message is written for the user."""

    exit_code = 3
    run: int | None = None  # the run that it ended, if one had begun


class QualityError(CdclogError):
    """A quality check failed, so nothing was published."""

    exit_code = 1


class InputError(CdclogError):
    """The input, the arguments or the settings are wrong. Retrying will not help."""

    exit_code = 2

    @classmethod
    def listing(cls, messages: Sequence[str], total: int = 0) -> InputError:
        shown = list(messages[:MAX_ERRORS_SHOWN])
        if (hidden := max(total, len(messages)) - len(shown)) > 0:
            shown.append(f"... and {hidden:,} more")
        return cls("\n".join(shown))


class MissingInputError(InputError):
    """An input is not there, or no longer as it was planned. A later poll may find it."""


class PlatformError(CdclogError):
    """Java, Spark, storage or another run got in the way. Retrying may help."""

    exit_code = 3


class StateStoreError(PlatformError):
    """The database refused, or did not answer."""


class StaleRunError(PlatformError):
    """This run can no longer publish. Retrying a stage will not help, but a new run will."""


class LostFilesError(StaleRunError):
    """Something that the run wrote is gone or changed."""


class DivergedError(PlatformError):
    """An Iceberg table is not as the warehouse published it."""


def suggestion(wrong: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    """The end of a message about an unknown name."""
    by_lower_case = {name.lower(): name for name in known}
    close = difflib.get_close_matches(wrong[:200].lower(), by_lower_case, n=1, cutoff=cutoff)
    return f"; did you mean {by_lower_case[close[0]]}?" if close else ""
