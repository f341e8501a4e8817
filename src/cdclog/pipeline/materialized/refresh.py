"""What a run does to one table's current and history tables. It is stored as JSON."""

from dataclasses import dataclass, field

from cdclog.additive import Additive
from cdclog.iceberg.manifests import DataFile, DeleteFile
from cdclog.times import BEGINNING, FOREVER


@dataclass(frozen=True)
class Refresh:
    """Besides restating the partitions that have a new write, or a row that has expired."""

    rebuilds_current: bool = False  # from every partition
    clears_current: bool = False  # for that, or for a TRUNCATE
    expired: int = 0  # how many of its published rows have
    expires_at: int = FOREVER  # none of the others does before this

    rebuilds_history_from: int = FOREVER  # for every partition
    rewrites_history: bool = False  # the rows that stay are copied: in new types, or ended by a TRUNCATE
    history_since: int = BEGINNING  # as in `TableState`
    truncations: tuple[int, ...] = ()

    @property
    def reads_everything(self) -> bool:
        return self.rebuilds_current or self.rebuilds_history_from < FOREVER


@dataclass(frozen=True)
class RowsManifest(Additive):
    """What a run has written for one of the two."""

    rows: list[DataFile] = field(default_factory=list)
    deletes: list[DeleteFile] = field(default_factory=list)
    copies: list[DataFile] = field(
        default_factory=list
    )  # of the published rows that stay, if it is rewritten
    expiries: list[int] = field(default_factory=list)  # the first in each task's rows

    @property
    def files(self) -> list[DataFile]:
        return [*self.rows, *(entry.file for entry in self.deletes), *self.copies]
