"""The report's pages, and the report of runs that end before Spark starts."""

import subprocess
import sys
from html.parser import HTMLParser

import pytest

import cdclog
from cdclog.config import Settings
from cdclog.pipeline.ingest.stage import ingest
from cdclog.pipeline.plan import plan
from cdclog.pipeline.report import write_report
from cdclog.quality.metrics import Activity, Count, Sample, StreamLoad, bin_width
from cdclog.quality.results import Profile, RuleResult, RuleStatus, ValidationResult
from cdclog.report import charts
from cdclog.report.models import Entry, Figure, Report, Section, Stage, Tone
from cdclog.report.render import render_index, render_report
from cdclog.warehouse import Warehouse

MARKUP = """<script>alert("1")</script><img src='//x'>"""
TABLE = "CREATE TABLE a.t (k int PRIMARY KEY, v int) WITH cdc = {'enabled': true};\n"
HOUR = 3_600_000_000


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data

    def values(self, name):
        return [value for key, value in self.attributes if key == name]


def read(warehouse, name):
    return Page((warehouse / "reports" / name).read_text(encoding="utf-8"))


def inserts(count):
    return [0, 0, count, 0, 0, 0, 0, 0, 0, 0]


def test_text_stays_text_in_every_place_and_nothing_is_loaded():
    m = MARKUP
    violations = {m: Count(2, 1, [Sample(m, m, [m], [[m], [None]], 0)])}
    outcomes = [RuleResult(m, f"{m}{n}", m, status, 2, violations, m) for n, status in enumerate(RuleStatus)]
    profile = Profile(Activity(1, {0: inserts(2)}), StreamLoad.of([(m, 2)]))
    sections = [Section("generation-7", m, ValidationResult(outcomes, {m: profile}), 0, 4)]
    report = Report(
        m, Tone.BAD, m, m, [m], m, [Figure(m, 1, m)], sections, {m: {m: 1}}, 1, [m], [m], [Stage(m, 0, 1)]
    )
    for html in (render_report(report), render_index([Entry(1, None, Tone.BAD, m, 0, 1, cause=m)])):
        page = Page(html)
        assert MARKUP in page.text
        assert not page.tags & {"script", "img"}
        assert not page.values("src")
        assert "url(" not in html
        assert set(page.values("href")) <= {"data:,", *(f"#{id_}" for id_ in page.values("id"))}


def test_a_generation_starts_where_its_first_bar_does_and_bars_are_to_scale():
    chart = charts.over_time(Activity(HOUR, {0: inserts(10), 30 * HOUR: inserts(40)}), [-HOUR, 30 * HOUR])
    small, large = chart.bars
    [boundary] = chart.boundaries
    assert boundary.label == "1970-01-02 06:00:00"
    assert small.x < large.x - chart.bar_width < boundary.at <= large.x
    assert large.segments[0].height == pytest.approx(4 * small.segments[0].height, abs=0.5)


@pytest.mark.parametrize(
    "times", [(0, 0), (5, 6), (0, 24 * HOUR), (-12219292800 * 10**6, 103072857660 * 10**6)]
)
def test_any_span_of_time_fits_the_chart(times):
    width = bin_width(*times)
    chart = charts.over_time(Activity(width, {time - time % width: inserts(1) for time in times}), [])
    assert all(chart.left <= bar.x <= chart.right - chart.bar_width for bar in chart.bars)
    assert len({mark.label for mark in chart.labels}) == len(chart.labels) > 0


def test_bad_input_leaves_a_report_with_its_cause(tmp_path):
    (tmp_path / "in.cql").write_text(TABLE + 'UPDATE a.t SET "<b>" = 1 WHERE k = 0;\n')
    with pytest.raises(cdclog.InputError):
        cdclog.run(tmp_path / "in.cql", warehouse=tmp_path / "w")
    page, index = read(tmp_path / "w", "run-1.html"), read(tmp_path / "w", "index.html")
    assert "Run 1: bad input" in page.text
    assert "in.cql:2:" in page.text
    assert "<b>" in page.text
    assert "run-1.html" in index.values("href")


def test_a_killed_run_gets_its_report_from_the_next_run(tmp_path):
    (tmp_path / "in.cql").write_text(TABLE + "UPDATE a.t SET v = 1 WHERE k = 0;\n")
    with Warehouse(Settings(warehouse=tmp_path / "w"), create=True) as warehouse, warehouse.locked():
        [generation] = ingest(plan(warehouse, [str(tmp_path / "in.cql")])).generations
        write_report(plan(warehouse, [str(tmp_path / "in.cql")]))
    killed = read(tmp_path / "w", "run-1.html")
    assert "Run 1: stopped" in killed.text
    assert "not checked" in killed.text
    assert f"generation-{generation.id}" in killed.values("id")
    assert "Run 2: unfinished" in read(tmp_path / "w", "run-2.html").text


def test_the_report_needs_neither_spark_nor_great_expectations():
    code = "import sys, cdclog.pipeline.report; print({'pyspark', 'great_expectations'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
