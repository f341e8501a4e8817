"""What each stage of a run leaves for later ones, as JSON."""

from dataclasses import dataclass

from sqlalchemy import ColumnElement, or_, select

from cdclog.state_store.database import Database
from cdclog.state_store.tables import stage_results


@dataclass(frozen=True)
class StageResults:
    """In a pattern of names, `*` stands for any text."""

    _db: Database

    def save(self, run: int, name: str, result: str) -> None:
        self._db.upsert(stage_results, [{"run": run, "name": name, "result": result}])

    def load(self, run: int, pattern: str) -> list[str]:
        query = select(stage_results.c.result).where(_matching(run, pattern))
        return [result for (result,) in self._db.rows(query)]

    def forget(self, run: int, *patterns: str) -> None:
        self._db.change(stage_results.delete().where(_matching(run, *patterns)))

    def forget_before(self, run: int) -> None:
        self._db.change(stage_results.delete().where(stage_results.c.run < run))


def _matching(run: int, *patterns: str) -> ColumnElement[bool]:
    names = (stage_results.c.name.like(pattern.replace("*", "%")) for pattern in patterns)
    return (stage_results.c.run == run) & or_(*names)
