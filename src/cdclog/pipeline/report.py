"""The report stage: one HTML page for a run in any state, and the index of recent runs."""

from __future__ import annotations

from html import escape
from pathlib import Path

from cdclog.pipeline.run import Run
from cdclog.store import documents
from cdclog.store.runs import Runs

INDEXED_RUNS = 60


def write_report(run: Run) -> Path:
    folder, record = run.warehouse.root / "reports", run.record
    page = folder / f"run-{run.id}.html"
    body = f"<h1>Run {run.id}: {record.status}</h1><pre>{escape(record.error or record.summary or '')}</pre>"
    documents.write_whole(page, f"<!doctype html><meta charset=utf-8>{body}".encode())
    links = "".join(
        f'<li><a href="run-{r.id}.html">Run {r.id}</a>: {r.status}</li>'
        for r in Runs(run.warehouse).recent(INDEXED_RUNS)
    )
    documents.write_whole(folder / "index.html", f"<!doctype html><ul>{links}</ul>".encode())
    return page
