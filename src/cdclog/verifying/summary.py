"""What `verify` returns, and the words for it that the terminal and the report share."""

from dataclasses import dataclass

from cdclog.text import counted
from cdclog.times import to_text
from cdclog.verifying.differences import Difference

_REASONS = {
    "recent": "written too recently",
    "expiring": "with a TTL that ran out about then",
    "erased": "in erased partitions",
    "excluded": "with values only in columns that are not compared",
}


@dataclass(frozen=True)
class VerifiedTable:
    """Its rows, by what was found. A partition's static cells count as one."""

    matching: int
    missing: int  # only the cluster has them
    extra: int  # only the warehouse has them
    differing: int
    left_out: dict[str, int]  # by the reason: "recent", "expiring", "erased" and "excluded"
    cut_off: int | None  # rows with a later cell are too recent
    excluded_columns: list[str]
    schema_differences: list[str]  # the other columns that are not compared
    samples: list[Difference]  # the first few of each kind

    @property
    def differences(self) -> int:
        return self.missing + self.extra + self.differing

    @property
    def compared(self) -> int:
        return self.matching + self.differences

    @property
    def passed(self) -> bool:
        """Also if no row was compared."""
        return not (self.differences or self.schema_differences)


@dataclass(frozen=True)
class VerifySummary:
    passed: bool
    tables: dict[str, VerifiedTable]
    report: str  # the path or URI of its HTML report
    differences: str | None  # the folder that lists every differing row, if there is any


def verdict(table: VerifiedTable) -> str:
    if table.differences:
        kinds = f"{table.missing:,} missing, {table.extra:,} extra and {table.differing:,} differing"
        return f"{kinds}, of {counted(table.compared, 'row')} compared."
    if not table.compared:
        cause = "every row was left out" if any(table.left_out.values()) else "neither side has a row"
        return f"nothing was compared, as {cause}."
    but = ", but the columns differ" if table.schema_differences else ""
    return f"no difference in {counted(table.compared, 'row')} compared{but}."


def remarks(table: VerifiedTable) -> list[str]:
    """What was not compared."""
    reasons = ", ".join(f"{count:,} {_REASONS[why]}" for why, count in table.left_out.items() if count)
    lines = [f"Left out {counted(sum(table.left_out.values()), 'row')}{': ' if reasons else ''}{reasons}."]
    if table.cut_off is not None:
        lines.append(f"A row is too recent if it was written after {to_text(table.cut_off)}.")
    if table.excluded_columns:
        lines.append(f"Not compared, as they are not stored: {', '.join(table.excluded_columns)}.")
    return lines + [f"Not compared: {difference}." for difference in table.schema_differences]
