"""The keys of erased rows. They are kept only until every topic has been sent their tombstones."""

from cdclog.cql.schema.model import Table
from cdclog.filesystem import exists, remove_folder
from cdclog.query.time_travel import MutationScan
from cdclog.sinks import offsets
from cdclog.times import FOREVER
from cdclog.warehouse import Warehouse


def files_between(history: MutationScan, after: int, until: int) -> list[str]:
    """Of the erasures in these runs, as far as they are still there."""
    found = (file for run, own in history.stored.erased_keys.items() if after < run <= until for file in own)
    return list(filter(exists, (f"{history.warehouse.storage}/{file}" for file in found)))


def release(warehouse: Warehouse, table: Table) -> dict[int, list[str]]:
    """Removes those that no topic lacks, and returns the others. It needs no lock."""
    if not (keys := warehouse.state.published().stored(table).erased_keys):
        return {}
    topics = offsets.to_topics(warehouse).values()
    sent = min((own.reached.run for own in topics if own.table_id == table.id), default=FOREVER)
    for run, files in keys.items():
        if run <= sent:
            remove_folder(f"{warehouse.storage}/{files[0].rpartition('/')[0]}")
    return {run: files for run, files in keys.items() if run > sent}
