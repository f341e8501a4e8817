"""The content of `verify`'s HTML report."""

from cdclog.quality.metrics import Sample
from cdclog.report.models import Figure, Report, TableComparison, Tone
from cdclog.text import counted
from cdclog.verifying.differences import Difference
from cdclog.verifying.summary import VerifiedTable, VerifySummary, remarks, verdict

_NOTES = {
    "missing": "Missing: only the cluster has these rows.",
    "extra": "Extra: only the warehouse has these rows.",
    "differing": "Differing: both have these rows, with other values.",
}
_SIDES = ["in the warehouse", "on the cluster"]
_BADGES = {Tone.BAD: "differs", Tone.WARNING: "nothing compared", Tone.GOOD: "matches"}


def report_of(summary: VerifySummary, context: list[str]) -> Report:
    tables = summary.tables.values()
    comparisons = [_comparison(name, table) for name, table in summary.tables.items()]
    tone = next(tone for tone in _BADGES if any(one.tone is tone for one in comparisons))
    compared = sum(table.compared for table in tables)
    headline = {
        Tone.BAD: "differences found",
        Tone.WARNING: "a table had nothing to compare" if compared else "nothing was compared",
        Tone.GOOD: "no difference",
    }[tone]
    listed = f" Every difference in a row is listed in {summary.differences}." if summary.differences else ""
    return Report(
        f"Verification of {counted(len(tables), 'table') if comparisons[1:] else comparisons[0].table}",
        tone,
        headline,
        f"Compared {counted(compared, 'row')} of the warehouse's state and the live table.{listed}",
        context,
        figures=[
            Figure("Matching", sum(table.matching for table in tables), "equal on both sides"),
            Figure("Missing", sum(table.missing for table in tables), "only on the cluster"),
            Figure("Extra", sum(table.extra for table in tables), "only in the warehouse"),
            Figure("Differing", sum(table.differing for table in tables), "in some value"),
            Figure("Left out", sum(sum(table.left_out.values()) for table in tables), "could not be judged"),
        ],
        comparisons=comparisons,
    )


def _comparison(name: str, table: VerifiedTable) -> TableComparison:
    tone = Tone.BAD if not table.passed else Tone.GOOD if table.compared else Tone.WARNING
    samples = [
        _sample(kind, own, getattr(table, kind))
        for kind in _NOTES
        if (own := [one for one in table.samples if one.kind == kind])
    ]
    text = verdict(table)
    return TableComparison(name, tone, _BADGES[tone], [text[0].upper() + text[1:], *remarks(table)], samples)


def _sample(kind: str, differences: list[Difference], count: int) -> Sample:
    if kind == "differing":
        columns = ["column", *_SIDES]
        rows = [
            [*one.key.values(), name, ours, (one.cluster or {})[name]]
            for one in differences
            for name, ours in (one.warehouse or {}).items()
        ]
    else:
        values = [one.warehouse or one.cluster or {} for one in differences]
        columns = list(dict.fromkeys(name for own in values for name in own))
        rows = [[*d.key.values(), *map(own.get, columns)] for d, own in zip(differences, values, strict=True)]
    return Sample(_NOTES[kind], "", [*differences[0].key, *columns], rows, omitted=count - len(differences))
