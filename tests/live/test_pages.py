"""The reports of real runs, opened from their files in a browser, on a desktop and on a phone."""

import json
import re
from itertools import combinations

import pytest
from playwright.sync_api import expect

import cdclog
from tests.support.live import browser

START = 1_772_352_000_000_000  # 2026-03-01 08:00 UTC
HOUR = 3_600_000_000
NOTES = ", ".join(f"note_{n}" for n in range(6))
TABLE = f"""CREATE TABLE shop.orders (customer text, id int, {NOTES.replace(",", " text,")} text, status text,
    PRIMARY KEY (customer, id)) WITH cdc = {{'enabled': true, 'postimage': true}};
"""
BAD_WRITE = "UPDATE shop.orders SET colour = '<b>red</b>' WHERE customer = 'ann' AND id = 1;"
WIDTHS = [1400, 700, 360]
AXES = (("x", "width"), ("y", "height"))
CLEAN, WITH_REJECT, UNCHECKED, FAILED = (f"run-{n}.html" for n in range(1, 5))


def order(id_, status):
    values = f"'a customer with a long name', {id_}, '{status}'"
    time = START + id_ * HOUR
    return f"INSERT INTO shop.orders (customer, id, status) VALUES ({values}) USING TIMESTAMP {time};\n"


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    (folder / "suites").mkdir()
    (config := folder / "cdclog.toml").write_text("suites = 'suites'\ntables.'shop.orders'.retention = '90d'")

    def run(name, text, **options):
        (folder / name).write_text(text)
        cdclog.run(folder / name, config=config, **options)

    def suite(**meta):
        kwargs = {"column": "status", "value_set": ["new", "paid"]}
        rule = {
            "type": "expect_column_values_to_be_in_set",
            "kwargs": kwargs,
            "description": "A known status.",
        }
        document = {"name": "orders", "meta": meta, "expectations": [rule]}
        (folder / "suites" / "orders.json").write_text(json.dumps(document))

    run("first.cql", TABLE + "".join(order(n, "new") for n in range(100)))
    run("second.cql", order(100, "new") + BAD_WRITE, on_error="quarantine", postimage=False)
    suite(table="shop.ordres", optional=True)
    run("third.cql", order(101, "new"))
    suite(table="shop.orders")
    with pytest.raises(cdclog.QualityError):
        run(
            "fourth.cql",
            "ALTER TABLE shop.orders ADD total int;\n" + order(102, "paid") + order(103, "paid "),
        )
    return folder / "warehouse" / "reports"


@pytest.fixture(scope="module")
def page():
    with browser.opened(patience_ms=10_000) as page:
        yield page


@pytest.fixture
def show(page, reports):
    def go(name, width=1400):
        page.set_viewport_size({"width": width, "height": 800})
        page.goto((reports / name).as_uri())
        return page

    return go


def is_whole_in_view(locator):
    """Neither the window nor a scrolling parent cuts it off at the side."""
    return locator.evaluate("""element => {
        const box = element.getBoundingClientRect();
        const frame = element.closest('.scroll').getBoundingClientRect();
        return box.left >= frame.left - 1 && box.right <= Math.min(frame.right, innerWidth) + 1
            && element.scrollWidth <= element.clientWidth + 1;
    }""")


@pytest.mark.parametrize(
    ("name", "tone", "words"),
    [
        (CLEAN, "good", r"All \d+ rules passed"),
        (WITH_REJECT, "warning", "1 record was rejected"),
        (UNCHECKED, "warning", "1 rule was not checked"),
        (FAILED, "bad", r"1 of \d+ rules did not pass"),
    ],
)
def test_the_verdict_is_green_only_if_all_went_in_and_all_was_checked(show, name, tone, words):
    status = show(name).locator(f"header.{tone}")
    expect(status).to_contain_text(re.compile(words))
    assert ("All " in status.inner_text()) == (tone == "good")
    row = show("index.html").locator(f".runs tr:has(a[href='{name}'])")
    expect(row.locator(f".icon.{tone}")).to_be_visible()


def test_a_run_shows_its_input_its_options_and_that_they_last(show):
    page = show(WITH_REJECT)
    expect(page.locator("header .lasting")).to_contain_text(
        re.compile(r"postimage = false.*lasts", re.DOTALL)
    )
    for words in (
        "second.cql",
        "on_error = quarantine",
        "postimage changed from true to false, by the run's",
    ):
        expect(page.locator("#lineage")).to_contain_text(words)
    expect(show(UNCHECKED).locator(".lasting")).to_have_count(0)


def test_a_reject_is_shown_with_its_text(show):
    reject = show(WITH_REJECT).locator(".rejects li")
    expect(reject).to_contain_text(re.compile(r"second\.cql:2:\d+: .*no column 'colour'"))
    expect(reject.locator("pre")).to_have_text(BAD_WRITE)


def test_a_failed_run_counts_nothing_as_logged_and_names_its_failed_stage(show):
    page = show(FAILED)
    expect(page.locator(".figures .card", has_text="Published rows").locator("dd").first).to_have_text("0")
    expect(page.get_by_role("columnheader", name=re.compile("Logged|New rows"))).to_have_count(0)
    expect(page.locator("header")).to_contain_text("The stage check (initial) failed")
    expect(page.locator(".stages tr.bad")).to_contain_text("check")
    expect(page.locator("#lineage")).to_contain_text(re.compile(r"not made.*total int added", re.DOTALL))


@pytest.mark.parametrize("width", WIDTHS)
def test_the_index_shows_the_whole_cause_with_the_rule_s_name(show, width):
    cause = show("index.html", width).locator(".cause")
    expect(cause).to_contain_text("orders.expect_column_values_to_be_in_set(status): 1 violation")
    assert is_whole_in_view(cause)


@pytest.mark.parametrize("width", WIDTHS)
def test_a_finding_shows_the_offending_value_first_with_its_place_and_what_is_allowed(show, width):
    finding = show(FAILED, width).locator("#finding-1")
    expect(finding.locator("th").first).to_have_text("status")
    value, source, other = (finding.locator("td").nth(n) for n in range(3))
    assert (value.text_content(), value.locator("mark").text_content()) == ("'paid '", " ")
    assert value.locator("mark").bounding_box()["width"] > 5
    expect(source).to_have_text(re.compile(r"/fourth\.cql:3$"))
    assert is_whole_in_view(value)
    assert is_whole_in_view(source)
    colours = [cell.evaluate("cell => getComputedStyle(cell).backgroundColor") for cell in (value, other)]
    assert colours[0] != colours[1]
    expect(finding.locator(".expects")).to_contain_text("value_set = ['new', 'paid']")


def test_the_index_shows_how_fresh_each_table_is_and_its_options(show):
    row = (page := show("index.html")).locator("#tables tr", has_text="shop.orders")
    for words in ("2026-03-05 13:00:00", "postimage false", "retention 90 d"):  # the write of order 101
        expect(row).to_contain_text(words)
    row.get_by_role("link", name="run 3").click()
    expect(page.locator("h1")).to_contain_text("Run 3")


@pytest.mark.parametrize("name", [CLEAN, FAILED, "index.html"])
def test_no_page_dates_a_generation_in_1970(show, name):
    assert "1970-" not in show(name).locator("body").inner_text()


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("name", [CLEAN, FAILED, "index.html"])
def test_chart_labels_can_be_read_and_the_page_does_not_scroll_sideways(show, name, width):
    page = show(name, width)
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    charts = page.locator(".chart").all()
    assert charts
    for chart in charts:
        boxes = [label.bounding_box() for label in chart.locator("text:visible").all()]
        assert len(boxes) >= 3
        assert all(box["height"] >= 12 and 0 <= box["x"] <= width - box["width"] for box in boxes)
        for a, b in combinations(boxes, 2):
            apart = (a[at] + a[size] <= b[at] or b[at] + b[size] <= a[at] for at, size in AXES)
            assert any(apart), (a, b)
