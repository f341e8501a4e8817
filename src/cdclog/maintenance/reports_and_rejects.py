"""The part of `expire` that is about reports and rejects."""

from typing import NamedTuple

from cdclog.pipeline.rejects.removal import expire_rejects, redact_rejects
from cdclog.pipeline.report_retention import expire_reports
from cdclog.warehouse import Warehouse


class Tidied(NamedTuple):
    expired_reports: int
    expired_rejects: int
    redacted_rejects: int


def expire_reports_and_rejects(warehouse: Warehouse, now: int, dry_run: bool) -> Tidied:
    """Applies both retentions, and redacts the rejects that are left. The caller holds the lock."""
    reports, rejects = warehouse.settings.report_retention, warehouse.settings.reject_retention
    return Tidied(
        0 if reports is None else expire_reports(warehouse, now - reports, dry_run),
        0 if rejects is None else expire_rejects(warehouse, now - rejects, dry_run),
        redact_rejects(warehouse, dry_run),
    )
