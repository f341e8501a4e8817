"""The outcome of the checks."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    table: str
    rule: str
    description: str
    violations: int
    error: str | None = None  # why the rule could not be checked


@dataclass(frozen=True)
class Verdict:
    rules: int
    findings: list[Finding]

    @property
    def passed(self) -> bool:
        return not self.findings

    def describe(self) -> str:
        return "\n".join(
            f"{f.table}: {f.rule}: {f.error or f'{f.violations:,} rows break this rule'}: {f.description}"
            for f in self.findings
        )
