"""Takes whatever may quote the input out of a run's record and its stages' results."""

import json
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Executable, select

from cdclog.state_store.database import Database
from cdclog.state_store.tables import runs, stage_results

WITHHELD = "the cause is withheld, as it may quote values that have since been erased or purged"
_QUOTING = ("rejects", "warnings", "notes", "samples")  # the lists of messages, in any format's JSON


@dataclass(frozen=True)
class Redaction:
    _db: Database

    def changes(self, run: int) -> list[Executable]:
        """None are needed for a run that quotes nothing."""
        found: list[Executable] = []
        for error, summary in self._db.rows(select(runs.c.error, runs.c.summary).where(runs.c.id == run)):
            left = {"error": error and WITHHELD, "summary": summary and _redacted(summary)}
            if left != {"error": error, "summary": summary}:
                found.append(runs.update().where(runs.c.id == run).values(left))
        is_own = stage_results.c.run == run
        for _, name, result in self._db.rows(select(stage_results).where(is_own)):
            if (redacted := _redacted(result)) != result:
                found.append(
                    stage_results.update().where(is_own, stage_results.c.name == name).values(result=redacted)
                )
        return found

    def apply(self, changes: list[Executable]) -> None:
        with self._db.transaction():
            for change in changes:
                self._db.change(change)

    def vacuum(self) -> None:
        """A database keeps what was overwritten, in free pages or dead rows."""
        self._db.vacuum()


def _redacted(text: str) -> str:
    document = json.loads(text)
    return text if (left := _without_quotes(document)) == document else json.dumps(left)


def _without_quotes(document: Any) -> Any:
    if isinstance(document, list):
        return list(map(_without_quotes, document))
    if not isinstance(document, dict):
        return document
    is_quoting = {key: key in _QUOTING and isinstance(value, list) for key, value in document.items()}
    left: dict[str, Any] = {
        key: [] if is_quoting[key] else _without_quotes(value) for key, value in document.items()
    }
    return left | {"reason": WITHHELD} if left.get("status") == "errored" else left
