"""The validation context: one table in one generation, and what is known of its log."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from cdclog.cql.schema.model import Column, Table, Version
from cdclog.quality.log_batch.arrays import Bools
from cdclog.quality.reference.ring import Ring
from cdclog.times import BEGINNING, FOREVER


@dataclass(frozen=True)
class ValidationContext:
    """The array properties have an entry for each version of the table."""

    table: Table
    ring: Ring | None  # None if the rows are in a real cluster's streams, which were not imported
    generation_start: int
    begin: int = BEGINNING  # the generation's timestamps, up to but excluding `end`
    end: int = FOREVER
    open_bounds: bool | None = False  # whether the open side of a range has a row; None allows both
    from_log: bool = False  # some deltas are a real cluster's, kept as they were
    is_export: bool = False  # its images are, too

    @classmethod
    def of_export(
        cls,
        table: Table,
        ring: Ring | None = None,
        start: int = 0,
        begin: int = BEGINNING,
        end: int = FOREVER,
    ) -> Self:
        return cls(table, ring, start, begin, end, open_bounds=None, from_log=True, is_export=True)

    @cached_property
    def partition_key(self) -> list[Column]:
        return self._logged(self.table.current.partition_key)

    @cached_property
    def clustering_key(self) -> list[Column]:
        return self._logged(self.table.current.clustering_key)

    @cached_property
    def key(self) -> list[Column]:
        return [*self.partition_key, *self.clustering_key]

    @cached_property
    def data_columns(self) -> list[Column]:
        return [column for column in self.table.log_columns if not column.is_key]

    def _logged(self, columns: list[Column]) -> list[Column]:
        wanted = {column.id for column in columns}
        return [column for column in self.table.log_columns if column.id in wanted]

    def versions_where(self, predicate: Callable[[Version], bool]) -> Bools:
        return np.array([predicate(version) for version in self.table.logged_versions])

    def has_column(self, column: Column) -> Bools:
        return self._versions_with[column.id]

    @cached_property
    def _versions_with(self) -> dict[int, Bools]:
        found = {column.id: np.zeros(len(self.table.versions), bool) for column in self.table.all_columns}
        for number, version in enumerate(self.table.logged_versions):
            for column in version.columns:
                found[column.id][number] = True
        return found

    @cached_property
    def is_logged(self) -> Bools:
        return np.array([self.table.is_logged(number) for number in range(len(self.table.versions))])

    @cached_property
    def has_pre_images(self) -> Bools:
        return self.versions_where(lambda version: version.cdc.preimage != "false")

    @cached_property
    def has_post_images(self) -> Bools:
        return self.versions_where(lambda version: version.cdc.postimage)

    @cached_property
    def has_full_deltas(self) -> Bools:
        return self.versions_where(lambda version: version.cdc.delta == "full")

    @cached_property
    def shows_keys(self) -> Bools:
        """A renamed key column is null in the rows from before the renaming."""
        renamed = max((c.named_since for c in self.key), default=0)
        return np.arange(len(self.table.versions)) >= renamed


def current_version_only(table: Table) -> Table:
    """Without its history, as an export's rows do not say which version of the table made them."""
    columns = tuple(replace(column, named_since=0) for column in table.current.columns)
    version = replace(table.current, columns=columns, cdc=replace(table.current.cdc, enabled=True))
    return replace(table, versions=(version,), log_since=0)
