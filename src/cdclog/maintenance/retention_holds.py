"""Holds retention back to the offset of the slowest Kafka topic."""

from __future__ import annotations

import logging

from cdclog.query.time_travel import MutationScan
from cdclog.sinks import offsets

logger = logging.getLogger(__name__)


def last_compactable_run(history: MutationScan, due: int) -> int | None:
    """The last of the runs up to `due` whose writes may be compacted."""
    last = due
    for file, delivery in offsets.to_topics(history.warehouse).items():
        if delivery.table_id != history.table.id:
            continue
        reached = delivery.reached
        # A TRUNCATE is sent as a delete of each row, so the rows must still be there.
        awaits_truncate = reached.view.epoch < history.table.current.epoch
        if awaits_truncate or any(
            history.scan(["run"], ("run", ">=", reached.run + 1), ("run", "<", due + 1))
        ):
            last = min(last, 0 if awaits_truncate else reached.run)
            logger.warning(
                "some of the log of %s is kept past its ttl, as %s has not been sent it: "
                "export to that topic, or give it up by deleting %s",
                *(history.table.full_name, delivery.destination, file),
            )
    return last or None
