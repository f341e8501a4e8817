import re

import pytest

import cdclog
from cdclog import times
from cdclog.maintenance.reports_and_rejects import expire_reports_and_rejects

DAY = 86_400 * times.SECOND


def expire(site, now, dry_run=False):
    with site.open() as warehouse, warehouse.locked():
        return expire_reports_and_rejects(warehouse, now, dry_run)[:2]


def pages(site):
    return sorted(file.name for file in site.root.glob("reports/*-*.html"))


def linked(site):
    return sorted(set(re.findall(r'href="(run-\d+\.html)', (site.root / "reports/index.html").read_text())))


def test_nothing_expires_by_default(site):
    site.run("a.cql", "nonsense;")
    assert expire(site, times.now() + 9999 * DAY) == (0, 0)


def test_old_reports_go_with_their_results_and_do_not_come_back(site, monkeypatch):
    with pytest.raises(cdclog.InputError):
        site.run("a.cql", "nonsense;", on_error="fail")
    (site.root / f"reports/audit-{times.now()}.html").touch()
    (site.root / f"reports/verify-{times.now()}.html").touch()
    (listed := site.root / f"reports/verify-{times.now()}").mkdir()
    cutoff = times.now() + 1
    site.run("b.cql", "more nonsense;")
    for run in (2, 3):
        (site.root / f"runs/{run}/validations").mkdir(parents=True)
    site.configure('report_retention = "1d"')
    monkeypatch.setattr(times, "now", lambda: cutoff + DAY)

    assert expire(site, cutoff + DAY, dry_run=True) == (4, 0)
    assert len(pages(site)) == 5
    assert expire(site, cutoff + DAY) == (4, 0)
    assert not listed.exists()

    assert pages(site) == linked(site) == ["run-3.html"]
    assert [folder.name for folder in (site.root / "runs").iterdir()] == ["3"]
    site.run("c.cql", "USE shop;")
    assert pages(site) == linked(site) == ["run-3.html", "run-4.html"]


def test_old_rejects_go_and_bring_no_expired_report_back(site):
    site.run("a.cql", "planted; planted;")
    cutoff = times.now()
    site.run("b.cql", "nonsense;")
    site.configure('reject_retention = "1d"\nreport_retention = "1d"')

    assert expire(site, cutoff + DAY, dry_run=True) == (2, 2)
    assert len(site.rejects()) == 3
    assert expire(site, cutoff + DAY) == (2, 2)

    assert (site.texts(), pages(site)) == (["nonsense;"], ["run-3.html"])
    assert "planted" not in site.quoted()
