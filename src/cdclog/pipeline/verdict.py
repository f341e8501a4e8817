"""A run's outcome in a colour and a few words, which its report and the index share."""

from dataclasses import dataclass
from typing import NamedTuple

from cdclog.errors import InputError, PlatformError, QualityError
from cdclog.pipeline.context import RunContext
from cdclog.pipeline.ingest.result import IngestResult
from cdclog.quality.results import RuleStatus, ValidationResult
from cdclog.report.models import Tone
from cdclog.state_store.runs import RunRecord, RunState
from cdclog.text import counted


class Verdict(NamedTuple):
    tone: Tone
    headline: str
    explanation: str


@dataclass(frozen=True)
class RuleCounts:
    """Each rule counts once, by its worst result in any generation."""

    blocking: int = 0
    warned: int = 0
    not_checked: int = 0
    passed: int = 0

    @property
    def total(self) -> int:
        return self.blocking + self.warned + self.not_checked + self.passed


_UNCHANGED = "Nothing was published, and no input was consumed."
# By the run's status or, if it failed, by its exit code.
_UNPUBLISHED: dict[RunState | int | None, Verdict] = {
    RunState.RUNNING: Verdict(
        Tone.NEUTRAL, "unfinished", "It is running, or was killed. Nothing is published yet."
    ),
    RunState.PUBLISHING: Verdict(
        Tone.WARNING,
        "not fully published",
        "Its checks have passed. If it was interrupted, the next run finishes it.",
    ),
    QualityError.exit_code: Verdict(Tone.BAD, "failed its checks", _UNCHANGED),
    InputError.exit_code: Verdict(
        Tone.BAD, "bad input", f"{_UNCHANGED} Fix what is named below, and run again."
    ),
    PlatformError.exit_code: Verdict(Tone.BAD, "stopped", f"{_UNCHANGED} Running again may help."),
}


def rule_counts(run: RunContext, record: RunRecord) -> RuleCounts | None:
    """None if its results are not kept. A published run's are saved, as every index needs them again."""
    if saved := run.find(RuleCounts, "rule-counts"):
        return saved
    if not (ingested := run.find(IngestResult, "ingest")):
        return None
    results = (run.find(ValidationResult, f"check-{generation.id}") for generation in ingested.generations)
    outcomes = [outcome for result in results if result for outcome in result.outcomes]
    worst = {
        (o.suite, o.rule): status for status in reversed(RuleStatus) for o in outcomes if o.status is status
    }
    statuses = list(worst.values())
    others = map(statuses.count, (RuleStatus.WARNED, RuleStatus.NOT_CHECKED, RuleStatus.PASSED))
    counts = RuleCounts(sum(status.blocks for status in statuses), *others)
    if record.status is RunState.PUBLISHED:
        run.save("rule-counts", counts)
    return counts


def verdict(record: RunRecord, rules: RuleCounts | None, rejected: int) -> Verdict:
    """It is green only if every write went in, and every rule was checked and passed."""
    if record.status is not RunState.PUBLISHED:
        found = _UNPUBLISHED[record.exit_code if record.status is RunState.FAILED else record.status]
        if not (rules and rules.blocking):
            return found
        broken = f"{rules.blocking} of {counted(rules.total, 'rule')} did not pass."
        return found._replace(explanation=f"{broken} {found.explanation}")

    doubts = {}
    if rejected:
        doubts["rejects"] = f"{counted(rejected, 'record')} {_was(rejected)} rejected, and not logged."
    if rules and rules.warned:
        doubts["warnings"] = f"{counted(rules.warned, 'rule')} gave a warning."
    if rules and (unchecked := rules.not_checked):
        doubts["unchecked rules"] = f"{counted(unchecked, 'rule')} {_was(unchecked)} not checked."
    if not rules:
        passed = "The results of its checks are no longer kept."
    elif not rules.total:
        passed = "There were no log rows to check."
    elif rules.passed < rules.total:
        passed = f"The other {counted(rules.passed, 'rule')} passed."
    else:
        passed = (
            f"What was logged passed {counted(rules.total, 'rule')}."
            if doubts
            else f"All {rules.total} rules passed."
        )
    if not doubts:
        return Verdict(Tone.GOOD, "published", passed)
    return Verdict(
        Tone.WARNING, f"published, with {' and '.join(doubts)}", " ".join([*doubts.values(), passed])
    )


def _was(count: int) -> str:
    return "was" if count == 1 else "were"
