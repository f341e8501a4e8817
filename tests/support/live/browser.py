"""Headless Chromium on Airflow's pages and on reports."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

_PATIENCE_MS = 180_000
_QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@contextmanager
def opened(patience_ms, **options):
    expect.set_options(timeout=patience_ms)
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=shutil.which("chromium"), args=_QUIET) as browser,
    ):
        size = {"width": 1400, "height": 800}
        page = browser.new_page(viewport=size, locale="en-US", timezone_id="UTC", **options)
        page.set_default_timeout(patience_ms)
        yield page


@contextmanager
def logged_in(airflow):
    with opened(_PATIENCE_MS, base_url=airflow.url) as page:
        page.goto("/")
        page.locator("input[name=username]").fill(airflow.user)
        page.locator("input[name=password]").fill(airflow.password)
        page.get_by_role("button", name="Sign in").click()
        expect(page.get_by_role("link", name="Dags").first).to_be_visible()
        yield page


def open_run(page, run, below=""):
    page.goto(f"/dags/{run['dag_id']}/runs/{run['dag_run_id']}{below}")


def report_tab(page, run):
    open_run(page, run)
    page.get_by_role("link", name="CDC report", exact=True).click()
    return page.frame_locator("iframe").locator("body")


def open_form(page, inputs):
    page.goto("/dags/cdc_pipeline")
    page.get_by_role("button", name="Trigger").first.click()
    form = page.get_by_role("dialog")
    form.locator("#element_inputs").fill("\n".join(inputs))
    return form


def choose(page, form, field, option):
    form.locator(f"#element_{field}").click()
    page.get_by_role("option", name=option, exact=True).click()


def trigger_from_form(page, inputs, preimage):
    form = open_form(page, inputs)
    form.get_by_role("button", name="Images").click()
    choose(page, form, "preimage", preimage)
    return trigger(page, form)


def trigger(page, form):
    with page.expect_response(lambda r: r.request.method == "POST" and r.url.endswith("/dagRuns")) as answer:
        form.get_by_role("button", name="Trigger").click()
    assert answer.value.ok, answer.value.text()
    return answer.value.json()
