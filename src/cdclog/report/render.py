"""Renders a page's data as HTML. Every value is escaped, and no page runs or loads anything."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined

from cdclog import text
from cdclog.quality.metrics import Activity, Sample, StreamLoad
from cdclog.quality.results import RuleResult, RuleStatus
from cdclog.report import charts
from cdclog.report.models import Entry, Notice, Report, Section, Stage, TableEntry, Tone
from cdclog.text import counted, duration

# A run of a thousand tables must still give a page that opens.
MAX_PROBLEMS = 40
MAX_TABLES_A_PROBLEM = 3
MAX_SKEW_CHARTS = 4

_TONES = {
    RuleStatus.FAILED: Tone.BAD,
    RuleStatus.ERRORED: Tone.BAD,
    RuleStatus.WARNED: Tone.WARNING,
    RuleStatus.NOT_CHECKED: Tone.NEUTRAL,
    RuleStatus.PASSED: Tone.GOOD,
}


@dataclass(frozen=True)
class _Rule:
    """One rule over all the sections."""

    worst: RuleResult
    checked: int = 0
    violations: int = 0
    problem: int | None = None  # the number of its first problem on the page


def render_report(report: Report) -> str:
    results = [(s, outcome) for s in report.sections if s.result for outcome in s.result.outcomes]
    problems = [(s, o) for s, o in results if o.status.blocks or o.status is RuleStatus.WARNED]
    problems.sort(key=lambda problem: not problem[1].status.blocks)
    profiles = [p for s in report.sections if s.result for p in s.result.profiles.values()]
    activity = sum((profile.activity for profile in profiles), Activity())
    starts = [section.start for section in report.sections if section.start is not None]
    return _render(
        "report.html",
        report=report,
        problems=problems[:MAX_PROBLEMS],
        more_problems=len(problems[MAX_PROBLEMS:]),
        tables_a_problem=MAX_TABLES_A_PROBLEM,
        suites=_by_suite([o for _, o in results], [o for _, o in problems[:MAX_PROBLEMS]]),
        activity=activity,
        over_time=charts.over_time(activity, starts) if activity.bins else None,
        operations=charts.OPERATIONS,
        busiest_tables=_busiest_tables,
        skew=charts.skew,
        stages=_as_shares(report.stages),
        failed_stage=next((stage for stage in report.stages if stage.failure), None),
    )


def render_index(
    entries: Sequence[Entry],
    tables: Sequence[TableEntry] = (),
    more_tables: int = 0,
    written: int | None = None,
) -> str:
    """`entries` go from the newest to the oldest."""

    def of(kind: str, count: Callable[[Entry], int | None], noun: str) -> Callable[[Entry], charts.Stack]:
        return lambda e: ({kind: count(e) or 0}, f"Run {e.id}: {counted(count(e) or 0, noun)}")

    measures: dict[str, Callable[[Entry], charts.Stack]] = {
        "Log rows": of("stream", lambda e: e.rows, "row"),
        "Seconds, and outcome": lambda e: (
            {e.tone: e.seconds},
            f"Run {e.id}: {e.headline}, {duration(e.seconds)}",
        ),
        "Late writes": of("update", lambda e: e.late, "late write"),
        "Rejects": of("delete", lambda e: e.rejected, "reject"),
    }
    trends = {title: charts.trend(entries[::-1], measure) for title, measure in measures.items() if entries}
    return _render(
        "index.html", entries=entries, trends=trends, tables=tables, more_tables=more_tables, written=written
    )


def render_notice(notice: Notice) -> str:
    return _render("notice.html", notice=notice)


def _offending_first(sample: Sample) -> tuple[list[int], list[int]]:
    """The indexes of the offending columns, and of the others: the table's own before the log's."""
    order = sorted(range(len(sample.columns)), key=lambda n: sample.columns[n].startswith("cdc$"))
    offending = [n for n in order if sample.columns[n] in sample.offending]
    return offending, [n for n in order if n not in offending]


def _legible(value: str) -> list[tuple[str, bool]]:
    """A value in parts, each with whether the eye would miss it. One that could mislead is quoted."""
    hidden = {match.start() for match in re.finditer(r"(?<![^ ]) | (?![^ ])", value)}  # at an end, or doubled
    parts = [(_escaped(c), n in hidden or not c.isprintable()) for n, c in enumerate(value)]
    if not any(is_hidden for _, is_hidden in parts):
        is_plain = value not in ("", "null") and not value.startswith("'")
        return [(value if is_plain else f"'{value}'", False)]
    return [("'", False), *parts, ("'", False)]


def _printable(text: str) -> str:
    """Lines of input as they were, but for the characters that a page would hide or cannot hold."""
    return "".join(c if c in "\n\t" else _escaped(c) for c in text)


def _escaped(character: str) -> str:
    if "\udc80" <= character <= "\udcff":  # a byte that is not UTF-8
        return f"\\x{ord(character) - 0xDC00:02x}"
    return character if character.isprintable() else character.encode("unicode_escape").decode()


def _option(value: object) -> str:
    if isinstance(value, list | tuple):
        return ",".join(value)
    return str(value).lower() if isinstance(value, bool) else str(value)


def _by_suite(outcomes: list[RuleResult], problems: list[RuleResult]) -> dict[str, list[_Rule]]:
    suites: dict[str, dict[str, _Rule]] = {}
    for outcome in outcomes:
        rules = suites.setdefault(outcome.suite, {})
        rule = rules.get(outcome.rule, _Rule(outcome))
        rules[outcome.rule] = _Rule(
            min(rule.worst, outcome, key=lambda o: list(RuleStatus).index(o.status)),
            rule.checked + outcome.checked,
            rule.violations + outcome.violations,
        )
    for number, problem in reversed(list(enumerate(problems, 1))):
        suites[problem.suite][problem.rule] = replace(suites[problem.suite][problem.rule], problem=number)
    return {suite: list(rules.values()) for suite, rules in suites.items()}


def _busiest_tables(section: Section) -> list[tuple[str, StreamLoad]]:
    profiles = section.result.profiles if section.result else {}
    loads = [(table, profile.load) for table, profile in profiles.items() if profile.load.rows]
    return sorted(loads, key=lambda item: -item[1].rows)[:MAX_SKEW_CHARTS]


def _as_shares(stages: list[Stage]) -> list[tuple[Stage, float, float]]:
    """Each stage with its start and its length, as percentages of the whole."""
    first = min((stage.started for stage in stages), default=0)
    whole = max((stage.started + (stage.seconds or 0) - first for stage in stages), default=0) or 1
    return [(s, 100 * (s.started - first) / whole, 100 * (s.seconds or 0) / whole) for s in stages]


def _render(template: str, **values: object) -> str:
    return _environment().get_template(template).render(values)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("cdclog.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        number=text.number,
        counted=text.counted,
        duration=text.duration,
        moment=text.moment,
        span=text.span,
        tone=_TONES.__getitem__,
        offending_first=_offending_first,
        legible=_legible,
        printable=_printable,
        option=_option,
    )
    return environment
