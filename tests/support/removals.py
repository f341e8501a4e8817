"""Reverts and erasures in a warehouse without a JVM."""

from unittest import mock

from cdclog.maintenance.erase import erase
from cdclog.maintenance.revert import revert
from tests.support.local_site import with_stand_ins
from tests.support.scripts import START


def reverted(site, *, run=None, file=None, dry_run=False, reread=False, clock=START):
    with site.open() as warehouse, with_stand_ins(), mock.patch("cdclog.times.now", lambda: clock):
        return revert(warehouse, run, file and str(file), dry_run, reread)


def erased(site, table, dry_run=False, clock=START, **key):
    """The purge of the files is left out, as it needs Iceberg's Java API."""
    with (
        site.open() as warehouse,
        with_stand_ins(),
        mock.patch("cdclog.times.now", lambda: clock),
        mock.patch("cdclog.maintenance.purge.purge"),
    ):
        return erase(warehouse, table, [(name, str(value)) for name, value in key.items()], dry_run)
