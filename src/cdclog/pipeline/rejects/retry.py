"""`cdclog rejects retry`: ordinary runs, whose source is the quarantine."""

from dataclasses import dataclass, field, replace

from cdclog.options import RunOptions
from cdclog.pipeline.rejects.editing import finish_retries
from cdclog.pipeline.rejects.listing import in_quarantine
from cdclog.pipeline.runner import recover, run_pipeline
from cdclog.pipeline.summary import RunSummary
from cdclog.sources.rejects.exclusions import Exclusions
from cdclog.sources.rejects.obstacles import obstacle
from cdclog.sources.rejects.selection import Selection
from cdclog.warehouse import Warehouse


@dataclass(frozen=True)
class Skipped:
    """Rejects that cannot be retried, for one reason."""

    reason: str  # with what to do
    count: int
    first: str  # its file, line and column


@dataclass(frozen=True)
class RetrySummary:
    dry_run: bool
    retried: int = 0  # or, in a dry run, would be
    skipped: list[Skipped] = field(default_factory=list)
    runs: list[RunSummary] = field(default_factory=list)

    @property
    def rejected(self) -> int:
        """How many failed again. They are now rejects of these runs."""
        return sum(run.rejected for run in self.runs)


def retry(warehouse: Warehouse, selection: Selection, dry_run: bool) -> RetrySummary:
    if dry_run:
        return _survey(warehouse, selection, dry_run)[0]
    with warehouse.locked():
        recover(warehouse)
        finish_retries(warehouse)
        selection = replace(selection, until=warehouse.state.runs.last_published())
        summary, options = _survey(warehouse, selection, dry_run)
        while options:
            quarantining = replace(options, on_error="quarantine")
            summary.runs.append(run_pipeline(warehouse, [selection.address], None, quarantining))
            _, options = _survey(warehouse, selection, dry_run)
        return summary


def _survey(
    warehouse: Warehouse, selection: Selection, dry_run: bool
) -> tuple[RetrySummary, RunOptions | None]:
    """Also gives the options of the first reject that can be retried."""
    exclusions, count, skipped, options = Exclusions.of_warehouse(warehouse), 0, dict[str, Skipped](), None
    for _, reject in in_quarantine(warehouse, selection):
        if reason := obstacle(reject, exclusions):
            before = skipped.get(reason, Skipped(reason, 0, reject.place))
            skipped[reason] = replace(before, count=before.count + 1)
        else:
            count, options = count + 1, options or reject.options
    return RetrySummary(dry_run, count, list(skipped.values())), options
