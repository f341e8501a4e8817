"""How far each Kafka topic has been sent, as JSON."""

from dataclasses import dataclass

from sqlalchemy import select

from cdclog.state_store.database import Database
from cdclog.state_store.tables import sink_offsets


@dataclass(frozen=True)
class SinkOffsets:
    _db: Database

    def all(self) -> dict[str, str]:
        return {row.id: row.delivery for row in self._db.rows(select(sink_offsets).order_by("id"))}

    def save(self, id_: str, delivery: str) -> None:
        self._db.upsert(sink_offsets, [{"id": id_, "delivery": delivery}])

    def forget(self, id_: str) -> None:
        self._db.change(sink_offsets.delete().where(sink_offsets.c.id == id_))
