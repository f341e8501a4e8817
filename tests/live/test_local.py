"""`cdclog airflow`, through its REST API and a browser. One stack serves all tests, which run in order."""

import json
import re
import signal
from urllib.parse import quote

import httpx
import pytest
from playwright.sync_api import expect

import cdclog
from tests.support.installed import TABLE, insert
from tests.support.live import browser
from tests.support.live.airflow_api import path_of
from tests.support.live.local_stack import LocalStack
from tests.support.live.servers import HOST, family, is_alive, listening_addresses, wait_for

START = 1_700_000_000_000_000
NODE_JOINS = 1_710_000_000_000_000
GENERATIONS = ("initial", "2024-03-09T16:00:00Z")
SCRIPT = "<script>document.title = 666</script>"
PAGES = "/cdclog/dags/cdc_pipeline"


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with LocalStack(tmp_path_factory.mktemp("local")) as stack:
        cdclog.add_generation(NODE_JOINS, nodes=4, warehouse=stack.folder / "warehouse")
        stack.schedule("* * * * *")
        stack.up()
        yield stack


@pytest.fixture(scope="module")
def page(stack):
    with browser.logged_in(stack.airflow) as page:
        yield page


@pytest.fixture(scope="module")
def idle_run(stack):
    run = wait_for("the first scheduled run", stack.airflow.runs)[0]
    assert stack.airflow.final_state(run) == "success", stack.task_logs()[-8000:]
    return run


@pytest.fixture(scope="module")
def scheduled_run(stack, idle_run):
    unfinished = stack.folder / "landing" / "first.cql.part"
    unfinished.write_text(TABLE + insert(1, "dropped", START))
    unfinished.rename(unfinished.with_suffix(""))
    run = stack.airflow.run_with_input()
    stack.schedule("manual")  # From here on, only the tests start runs.
    assert stack.airflow.final_state(run) == "success", stack.task_logs()[-8000:]
    return run


@pytest.fixture(scope="module")
def form_run(stack, page, scheduled_run):
    (stack.folder / "both.cql").write_text(insert(1, "before", START + 10) + insert(1, "after", NODE_JOINS))
    run = browser.trigger_from_form(page, ["both.cql"], preimage="full")
    assert stack.airflow.final_state(run) == "success", stack.task_logs()[-8000:]
    return run


@pytest.fixture(scope="module")
def failed_run(stack, scheduled_run):
    allow_length(stack, 20)
    (stack.folder / "markup.cql").write_text(insert(2, SCRIPT, NODE_JOINS + 10))
    run = stack.airflow.trigger("cdc_pipeline", inputs=["markup.cql"])
    assert stack.airflow.final_state(run) == "failed"
    return run


def allow_length(stack, most):
    rule = {"type": "expect_column_value_lengths_to_be_between", "kwargs": {"column": "v", "max_value": most}}
    suite = {"name": "short_text", "meta": {"table": "ks.t"}, "expectations": [rule]}
    (stack.folder / "suites" / "short_text.json").write_text(json.dumps(suite))


def logged_values(stack):
    return [row["v"] for row in map(json.loads, stack.log()) if row["cdc$operation"] == 2]


def report_of(stack, run):
    return stack.airflow.client.get(f"{PAGES}/runs/{quote(run['dag_run_id'])}", follow_redirects=True)


def test_a_run_with_nothing_new_skips_without_starting_spark(stack, idle_run):
    assert set(stack.airflow.states(idle_run).values()) == {"skipped"}
    assert "spark-submit" not in stack.task_logs()


def test_a_run_on_an_empty_folder_says_that_it_found_no_input(page, idle_run):
    expect(browser.report_tab(page, idle_run)).to_contain_text("found no input")


def test_a_scheduled_run_picks_up_a_dropped_file(stack, scheduled_run):
    assert scheduled_run["run_type"] == "scheduled"
    assert logged_values(stack) == ["dropped"]
    events = stack.airflow.call("GET", "/assets/events")["asset_events"]
    assert [(e["uri"], e["extra"]["new_rows"]) for e in events] == [("cdclog://cdc_pipeline/ks.t", 1)]


def test_a_browser_triggers_the_dag_from_the_form_and_opens_the_report(stack, page, form_run):
    assert (form_run["conf"]["preimage"], form_run["conf"]["postimage"]) == ("full", None)
    assert logged_values(stack) == ["dropped", "before", "after"]
    expect(browser.report_tab(page, form_run)).to_contain_text("published")


def test_the_report_says_that_the_chosen_images_last(page, form_run):
    notice = browser.report_tab(page, form_run).locator(".lasting")
    expect(notice).to_contain_text(re.compile(r"preimage = full.*lasts for later runs", re.DOTALL))


def test_the_report_leads_to_its_dag_run_and_to_the_log_of_a_stage(page, scheduled_run):
    report = browser.report_tab(page, scheduled_run)
    report.get_by_role("row", name="check (initial)").get_by_role("link", name="log").click()
    expect(report.locator(".log")).to_contain_text("Checking the log of generation")
    report.get_by_role("link", name="The whole log, in Airflow").click()
    expect(report).to_contain_text("generation.check [initial]")

    page.goto(f"{PAGES}/runs/{quote(scheduled_run['dag_run_id'])}")
    page.get_by_role("link", name="DAG run", exact=True).click()
    expect(page.get_by_text(scheduled_run["dag_run_id"]).first).to_be_visible()
    expect(page.get_by_role("link", name="Task Instances").first).to_be_visible()


def test_the_form_offers_default_true_and_false_and_can_go_back_to_the_default(stack, page, scheduled_run):
    form = browser.open_form(page, [])
    form.get_by_role("button", name="Images").click()
    expect(form.get_by_text("Log each row as it stands")).to_contain_text("for later runs too")
    form.locator("#element_postimage").click()
    expect(page.get_by_role("option")).to_have_text(["(default)", "true", "false"])
    page.get_by_role("option", name="true", exact=True).click()
    browser.choose(page, form, "postimage", "(default)")
    form.get_by_role("button", name="Rows and log exports").click()
    browser.choose(page, form, "header", "false")
    browser.choose(page, form, "null_deletes", "true")
    expect(form.get_by_text("false", exact=True)).to_be_visible()
    run = browser.trigger(page, form)

    assert [run["conf"][name] for name in ("postimage", "header", "null_deletes")] == [None, "false", "true"]
    assert stack.airflow.final_state(run) == "success", stack.task_logs()[-8000:]
    expect(browser.report_tab(page, run)).to_contain_text("found nothing new")


def test_a_queued_run_says_so_and_then_names_the_file_that_it_holds_back(stack, page, idle_run):
    (stack.folder / "torn.cql").write_text("INSERT INTO ks.t (pk, v) VALUES (9, 'torn')")
    stack.airflow.pause("cdc_pipeline", True)
    run = stack.airflow.trigger("cdc_pipeline", inputs=["torn.cql"], postimage=False, header=True)
    tab = browser.report_tab(page, run)
    expect(tab).to_contain_text("is queued")

    stack.airflow.pause("cdc_pipeline", False)

    expect(tab).to_contain_text(re.compile(r"held input back.*torn\.cql:1:\d+: .*;", re.DOTALL))
    assert stack.airflow.final_state(run) == "success", stack.task_logs()[-8000:]


def test_a_slip_in_the_settings_is_named_on_the_menu_s_page(stack, page, idle_run):
    def import_errors():
        return stack.airflow.call("GET", "/importErrors")["total_entries"]

    good = (settings := stack.folder / "cdclog.toml").read_text()
    settings.write_text(f"postimgae = true\n{good}")
    try:
        wait_for("an import error", import_errors)
        page.goto("/plugin/cdclog-reports")
        body = page.frame_locator("iframe").locator("body")
        expect(body).to_contain_text("cdclog.toml: unknown setting postimgae; did you mean postimage?")
        expect(body.get_by_role("link", name="The reports of cdc_pipeline")).to_be_visible()
    finally:
        settings.write_text(good)
        wait_for("the DAGs to load again", lambda: not import_errors())


def test_the_grid_shows_each_generation_by_its_start(page, form_run):
    browser.open_run(page, form_run, "/tasks/generation.emit/mapped")
    for label in GENERATIONS:
        expect(page.get_by_text(label, exact=True)).to_be_visible()


def test_a_task_links_to_its_generation_in_the_report(stack, page, form_run):
    task = f"{path_of(form_run)}/taskInstances/generation.check"
    link = stack.airflow.call("GET", f"{task}/links", params={"map_index": 1})["extra_links"]["CDC report"]
    page.goto(link)
    expect(page.locator(":target")).to_contain_text("2024-03-09")


def test_the_menu_leads_to_the_index_and_on_to_a_report(page, scheduled_run):
    page.goto("/")
    page.get_by_role("button", name="Browse").click()
    page.get_by_role("menuitem", name="CDC reports").click()
    frame = page.frame_locator("iframe")
    frame.get_by_role("link", name="Run 1", exact=True).click()
    expect(frame.locator("h1")).to_contain_text("Run 1")


@pytest.mark.parametrize("path", ["/cdclog/", f"{PAGES}/reports/run-1.html", f"{PAGES}/runs/any"])
def test_an_anonymous_request_is_refused(stack, scheduled_run, path):
    assert httpx.get(stack.airflow.url + path, timeout=60, trust_env=False).status_code == 401


@pytest.mark.parametrize("name", ["..%2Fcdclog.db", "%2E%2E", "notes.txt", "run-99.html"])
def test_nothing_but_a_report_is_served(stack, scheduled_run, name):
    reports = stack.folder / "warehouse" / "reports"
    (reports / "notes.txt").touch()
    if name == "run-99.html":
        (reports / name).symlink_to(stack.folder / "cdclog.toml")
    assert stack.airflow.client.get(f"{PAGES}/reports/run-1.html").status_code == 200
    assert stack.airflow.client.get(f"{PAGES}/reports/{name}").status_code == 404


def test_a_failed_check_is_not_retried_publishes_nothing_and_leaves_a_report(stack, failed_run):
    tasks = stack.airflow.tasks(failed_run)
    check = tasks["generation.check", GENERATIONS[1]]
    assert (check["state"], check["try_number"]) == ("failed", 1)
    assert (tasks["publish"]["state"], tasks["report"]["state"]) == ("upstream_failed", "success")
    assert SCRIPT not in logged_values(stack)
    assert "failed its checks" in report_of(stack, failed_run).text


def test_a_script_in_a_cell_shows_as_text(stack, page, failed_run):
    report = browser.report_tab(page, failed_run)
    expect(report.get_by_text(SCRIPT).first).to_be_visible()
    assert report.locator("script").count() == 0
    assert "default-src 'none'" in report_of(stack, failed_run).headers["Content-Security-Policy"]


def test_a_failed_run_s_report_leads_to_the_log_of_the_failed_task(page, failed_run):
    report = browser.report_tab(page, failed_run)
    report.get_by_role("link", name="Log of the failed task").click()
    expect(report).to_contain_text("short_text.expect_column_value_lengths_to_be_between(v): 1 violation")


def test_a_cleared_check_publishes_once_its_suite_is_mended(stack, failed_run):
    allow_length(stack, 100)
    stack.airflow.clear(failed_run, "generation.check")
    assert stack.airflow.final_state(failed_run) == "success", stack.task_logs()[-8000:]
    assert logged_values(stack).count(SCRIPT) == 1
    assert "failed its checks" not in report_of(stack, failed_run).text


@pytest.mark.parametrize("task_id", ["ingest", "plan"])
def test_clearing_a_published_run_changes_nothing(stack, scheduled_run, task_id):
    before, tries = stack.log(), stack.airflow.tasks(scheduled_run)[task_id]["try_number"]
    stack.airflow.clear(scheduled_run, task_id)
    assert stack.airflow.final_state(scheduled_run) == "success", stack.task_logs()[-8000:]
    assert stack.airflow.tasks(scheduled_run)[task_id]["try_number"] == tries + 1
    assert stack.log() == before


def test_it_listens_on_loopback_only_and_stops_cleanly_in_the_middle_of_a_task(stack, scheduled_run):
    (stack.folder / "last.cql").write_text(insert(3, "interrupted", START))
    stack.airflow.trigger("cdc_pipeline", inputs=["last.cql"])
    # The API server, and at least the gateway, the driver and the block manager of a Spark application.
    wait_for("Spark to listen", lambda: len(listening_addresses(stack.process)) >= 4, pause=0.5)
    assert {host for host, _ in listening_addresses(stack.process)} == {HOST}

    processes = family(stack.process)
    stack.process.send_signal(signal.SIGINT)

    assert stack.process.wait(120) == 0
    wait_for("every process to end", lambda: not any(map(is_alive, processes)), seconds=30)
