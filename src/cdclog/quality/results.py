"""Validation results, as plain data that is stored as JSON and read without Great Expectations."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import StrEnum

from cdclog.quality.metrics import Activity, Count, StreamLoad
from cdclog.text import counted

# The suites, from the form of a row to the meaning of the whole log: the order to read failures in.
BUILT_IN = ("ordering", "streams", "grouping", "ttl", "shape", "images", "completeness")
MAX_LINES_DESCRIBED = 20
MAX_ERROR_CHARACTERS = 400


class RuleStatus(StrEnum):
    """From the worst to the best."""

    FAILED = "failed"
    ERRORED = "errored"  # the check itself broke, which blocks as a failure does
    WARNED = "warned"  # it failed, but its severity lets the run go on
    NOT_CHECKED = "not checked"
    PASSED = "passed"

    @property
    def blocks(self) -> bool:
        return self in (RuleStatus.FAILED, RuleStatus.ERRORED)


@dataclass(frozen=True)
class RuleResult:
    """One rule's result over all the tables."""

    suite: str
    rule: str
    description: str
    status: RuleStatus
    checked: int = 0
    offences: dict[str, Count] = field(default_factory=dict)  # violations by table, for those that have any
    reason: str = ""  # why it errored, or was not checked
    expects: list[str] = field(default_factory=list)  # of a user's rule: in words, and then each argument

    @property
    def violations(self) -> int:
        return sum(count.violations for count in self.offences.values())

    def lines(self) -> list[str]:
        name = f"{self.suite}.{self.rule}"
        if self.reason:
            return [f"{name}: {self.status}: {self.reason}"]
        lines = []
        for table, count in self.offences.items():
            amount = counted(count.violations, "violation")
            among = f" in {count.checked:,}" if count.checked else ""
            # A note about rows makes sense only beside them, in the report.
            notes = [sample.note for sample in count.samples[:1] if not sample.rows]
            lines.append(" ".join([f"{table}: {name}: {amount}{among}:", self.description, *notes]))
        return lines or [f"{name}: {self.status}: {self.description}"]


@dataclass(frozen=True)
class Profile:
    """Statistics of a table's rows, for the report's charts."""

    activity: Activity
    load: StreamLoad


@dataclass(frozen=True)
class ValidationResult:
    outcomes: list[RuleResult] = field(default_factory=list)
    profiles: dict[str, Profile] = field(default_factory=dict)  # by table
    manifest: str = ""  # the digest of the files that were validated

    def __add__(self, other: ValidationResult) -> ValidationResult:
        return ValidationResult(self.outcomes + other.outcomes, self.profiles | other.profiles)

    @property
    def passed(self) -> bool:
        return not any(outcome.status.blocks for outcome in self.outcomes)

    def lines(self, *statuses: RuleStatus) -> list[str]:
        return [line for outcome in self.outcomes if outcome.status in statuses for line in outcome.lines()]

    def describe(self) -> str:
        """What blocks publication, a line for each rule and table."""
        lines = self.lines(RuleStatus.FAILED, RuleStatus.ERRORED)
        if (hidden := len(lines) - MAX_LINES_DESCRIBED) > 0:
            lines[MAX_LINES_DESCRIBED:] = [f"... and {hidden:,} more"]
        return "\n".join(lines)
