"""Removes old reports, with GX's results."""

import re

from cdclog.filesystem import exists, names_in, remove_file, remove_folder
from cdclog.warehouse import Warehouse

_PAGE = re.compile(r"(run|audit|verify)-([0-9]+)\.html")
_DIFFERENCES = re.compile(r"verify-([0-9]+)")  # a folder, which has no page if `verify` was killed


def expire_reports(warehouse: Warehouse, before: int, dry_run: bool) -> int:
    """Those of runs that ended, and of audits and verifications that began, before then. Returns how many."""
    from cdclog.pipeline.report_index import INDEX, write_index  # Its templates are slow to load.

    folder, results, runs = warehouse.reports, f"{warehouse.storage}/runs", warehouse.state.runs
    pages = [found for name in names_in(folder) if (found := _PAGE.fullmatch(name))]
    with_page = {int(page[2]) for page in pages if page[1] == "run"}
    with_results = {int(name) for name in names_in(results) if name.isdecimal()}
    going_on = {record.id for record in (*runs.in_flight(), runs.unfinished()) if record}
    ended = runs.publication_times(sorted((with_page | with_results) - going_on))
    old = {run for run, time in ended.items() if time < before}
    names = [p[0] for p in pages if (int(p[2]) in old if p[1] == "run" else int(p[2]) < before)]
    if dry_run:
        return len(names)
    if old & with_page:
        remove_file(f"{folder}/{INDEX}")  # It must never link to a page that is gone.
    for name in names:
        remove_file(f"{folder}/{name}")
    for found in filter(None, map(_DIFFERENCES.fullmatch, names_in(folder))):
        if int(found[1]) < before:
            remove_folder(f"{folder}/{found[0]}")
    for run in old & with_results:
        remove_folder(warehouse.results_folder(run))
    if with_page - old and not exists(f"{folder}/{INDEX}"):
        write_index(warehouse)
    return len(names)
