"""A user's own GX project, whose store and actions are given the results. Its configuration is only read."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from great_expectations import Checkpoint
from great_expectations.checkpoint import CheckpointResult
from great_expectations.core import RunIdentifier
from great_expectations.data_context import FileDataContext

from cdclog.errors import InputError, suggestion
from cdclog.quality.gx import internals
from cdclog.quality.gx.internals import RunResults
from cdclog.quality.log_batch.digests import shortened
from cdclog.quality.results import MAX_ERROR_CHARACTERS

DEFAULT_CHECKPOINT = "cdclog"

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class UserProject:
    context: FileDataContext
    checkpoint: Checkpoint | None

    @classmethod
    def open(cls, folder: str, checkpoint: str | None, imports: Sequence[str]) -> "UserProject":
        # GX would make a new project where it finds none.
        roots = (
            root for root in (Path(folder), Path(folder, "gx")) if (root / FileDataContext.GX_YML).is_file()
        )
        if not (root := next(roots, None)):
            raise InputError(f"the setting gx.project names {folder}, which has no {FileDataContext.GX_YML}")
        try:
            with internals.current_context(context := FileDataContext(context_root_dir=root)):
                for module in imports:
                    import_module(module)
                names, name = internals.checkpoint_names(context), checkpoint or DEFAULT_CHECKPOINT
                found = context.checkpoints.get(name) if name in names else None
        except Exception as error:  # It runs the user's own code.
            raise InputError(f"the GX project in {root} cannot be loaded: {_one_line(error)}") from None
        if checkpoint and not found:
            raise InputError(f"the GX project in {root} has no Checkpoint {name}{suggestion(name, names)}")
        return cls(context, found)

    def deliver(self, run_id: RunIdentifier, results: RunResults) -> None:
        """A store or a notification that is down changes no verdict, and holds up no write."""
        with internals.current_context(self.context):
            with _only_warning("could not store the results"):
                for key, result in results.items():
                    self.context.validation_results_store.set(key, result)
            if checkpoint := self.checkpoint:
                with _only_warning("could not run its actions"):
                    whole = CheckpointResult(run_id=run_id, run_results=results, checkpoint_config=checkpoint)
                    internals.run_actions(checkpoint, whole)


@contextmanager
def _only_warning(problem: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        logger.warning("your GX project %s: %s", problem, _one_line(error))


def _one_line(error: Exception) -> str:
    return shortened(" ".join(str(error).split()) or type(error).__name__, MAX_ERROR_CHARACTERS)
