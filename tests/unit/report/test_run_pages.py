"""What the pages say of runs that went through the real stages. The live tests look at them in a browser."""

from dataclasses import replace
from unittest import mock

import pytest

from cdclog.errors import PlatformError, QualityError
from cdclog.pipeline.check import check
from cdclog.pipeline.context import RunContext
from cdclog.pipeline.emit import emit
from cdclog.pipeline.ingest.stage import ingest
from cdclog.pipeline.report import write_page, write_report
from cdclog.pipeline.report_index import write_index
from cdclog.pipeline.runner import run_stages
from cdclog.quality.metrics import Count, Sample
from cdclog.quality.results import RuleResult, RuleStatus, ValidationResult
from cdclog.report.models import Report, Section, Tone
from cdclog.report.render import render_report
from cdclog.state_store.lineage import DagRun, Lineage, started_by
from tests.support.local_site import ListedTable, LocalSite, without_jvm
from tests.support.scripts import START
from tests.unit.report.test_report import Page, read

TABLE = "CREATE TABLE a.t (k int PRIMARY KEY, v text) WITH cdc = {'enabled': true, 'preimage': true};\n"
PASSED = RuleResult("suite", "first", "", RuleStatus.PASSED)


@pytest.fixture
def site(tmp_path):
    with without_jvm(), mock.patch("cdclog.pipeline.commit.IcebergTable", ListedTable):
        yield LocalSite(tmp_path / "w")


def update(k, value, second=0):
    return f"UPDATE a.t USING TIMESTAMP {START + second * 10**6} SET v = '{value}' WHERE k = {k};\n"


def judged(*outcomes):
    return mock.patch("cdclog.pipeline.check._validate", lambda *_: ValidationResult(list(outcomes)))


def reported(site, text, *outcomes, **options):
    with site.planned(text, **options) as run, judged(*outcomes):
        try:
            run_stages(run)
        finally:
            write_report(run)
    return words(site, f"run-{run.id}.html")


def words(site, name):
    return " ".join(read(site.root, name).text.split())


@pytest.mark.parametrize(
    ("more", "status", "headline", "explanation"),
    [
        ("", RuleStatus.PASSED, "published", "All 2 rules passed."),
        ("UPDATE a.t SET w = 1 WHERE k = 1;", RuleStatus.PASSED, "published, with rejects", "1 record was"),
        ("", RuleStatus.NOT_CHECKED, "published, with unchecked rules", "1 rule was not checked."),
        (
            "",
            RuleStatus.WARNED,
            "published, with warnings",
            "1 rule gave a warning. The other 1 rule passed.",
        ),
    ],
)
def test_the_report_and_the_index_give_one_verdict(site, more, status, headline, explanation):
    second = replace(PASSED, rule="second", status=status)
    page = reported(site, TABLE + update(1, "a") + more, PASSED, second, on_error="quarantine")
    assert f"Run 1: {headline} {explanation}" in page
    assert f"Run 1 {headline} 20" in words(site, "index.html")


def test_a_failed_run_names_its_stage_and_rule_and_links_to_that_task_s_log(site):
    broken = replace(PASSED, status=RuleStatus.FAILED, offences={"a.t": Count(1, 1)})
    with pytest.raises(QualityError), started_by(DagRun("d", "r")):
        reported(site, TABLE + update(1, "a"), broken)
    page = words(site, "run-1.html")
    assert ("The stage check (initial) failed" in page, "Published rows0" in page) == (True, True)
    assert not any(word in page for word in ("Logged", "New rows", "1970-"))
    assert "/cdclog/dags/d/runs/r/logs/generation.check?map_index=0" in read(site.root, "run-1.html").values(
        "href"
    )
    assert " a.t: suite.first: 1 violation" in (index := words(site, "index.html"))
    assert "1970-" not in index


def test_a_killed_run_names_the_stage_that_did_not_finish(site):
    with site.planned(TABLE + update(1, "a")) as run:
        ingest(run)
        run.warehouse.state.runs.fail(run.id, PlatformError("killed"))
        write_page(run)
    assert "The stage emit (initial) did not finish" in words(site, "run-1.html")


def test_a_stage_that_passes_when_it_is_tried_again_has_not_failed(site):
    with site.planned(TABLE + update(1, "a")) as run, judged(PASSED):
        [generation] = ingest(run).generations
        with pytest.raises(PlatformError):
            check(run, generation)
        emit(run, generation)
        check(run, generation)
        write_page(run)
    assert "The stage" not in words(site, "run-1.html")


def test_each_row_of_a_finding_has_the_place_of_its_write_even_from_an_earlier_run(site):
    def warn_of_every_row(run, generation, staged, *_):
        times = sorted(
            {t for file in staged[0].log for rows in file.read() for t in rows["cdc$time"].to_pylist()}
        )
        sample = Sample("", times=[*times, "no uuid", None])
        return ValidationResult(
            [replace(PASSED, status=RuleStatus.WARNED, offences={"a.t": Count(1, 1, [sample])})]
        )

    reported(site, TABLE + update(2, "other") + update(1, "later", 9), PASSED)
    twice = "\n" + update(1, "late", 5) * 2
    with site.planned(twice) as run, mock.patch("cdclog.pipeline.check._validate", warn_of_every_row):
        emit(run, generation := ingest(run).generations[0])
        [sample] = check(run, generation).outcomes[0].offences["a.t"].samples
    folder = site.root.parent
    assert sorted(sample.sources[:-2]) == [f"{folder}/1.cql:3 (run 1)", f"{folder}/2.cql:2"]
    assert sample.sources[-2:] == [None, None]


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        ("paid", "paid"),
        ("paid in full", "paid in full"),
        ("paid ", "'paid '"),
        (" paid", "' paid'"),
        ("a  b", "'a  b'"),
        ("paid\n", r"'paid\n'"),
        ("paid\u00a0", r"'paid\xa0'"),
        ("pa\u200bid", r"'pa\u200bid'"),
        ("", "''"),
        ("null", "'null'"),
        (None, "null"),
        ("Zoë", "Zoë"),
    ],
)
def test_the_offending_value_comes_first_and_hides_nothing(value, shown):
    sample = Sample("", "", ["cdc$time", "k", "v"], [["T", "K", value]], offending=["v"], sources=["a.cql:7"])
    outcome = replace(PASSED, status=RuleStatus.FAILED, offences={"a.t": Count(1, 1, [sample])})
    report = Report("", Tone.BAD, "", "", sections=[Section("a", "", ValidationResult([outcome]))])
    assert f"\n{shown}a.cql:7KT" in "\n".join(map(str.strip, Page(render_report(report)).text.splitlines()))


def test_a_reject_s_text_is_shown_until_an_erasure_and_never_in_the_index(site):
    with site.planned(TABLE + "UPDATE a.t SET w = 'planted' WHERE k = 1;", on_error="quarantine") as run:
        run_stages(run)
        [file] = (folder := site.root / "rejects" / "1").iterdir()
        file.write_text(file.read_text().replace("planted", r"planted\udcff"))
        (folder / "0.txt").write_text("no reject")
        write_report(run)
        assert r"SET w = 'planted\xff' WHERE" in words(site, "run-1.html")
        assert "planted" not in words(site, "index.html")

        state = run.warehouse.state
        state.publish(replace(state.published(), redacted_run=1))
        write_page(RunContext(run.warehouse, 1))
    page = words(site, "run-1.html")
    assert ("planted" in page, "or a purge has followed" in page) == (False, True)


def test_the_index_has_each_table_s_last_run_and_another_command_s_name(site):
    reported(site, TABLE + TABLE.replace("a.t", "a.u") + update(1, "a"), PASSED)
    reported(site, update(1, "b", 1), PASSED)
    with site.open() as warehouse:
        write_page(RunContext(warehouse, warehouse.state.runs.begin(False, Lineage("revert --run 2"))))
        write_index(warehouse)
    index = words(site, "index.html")
    assert index.index("a.t") < index.index("run 2") < index.index("a.u") < index.index("run 1")
    assert "cdc preimage true, postimage false" in index
    assert all("cdclog revert --run 2" in page for page in (index, words(site, "run-3.html")))
