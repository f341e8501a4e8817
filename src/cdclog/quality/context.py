"""The validation context: one table in one generation, and how much of its history the rows show."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cdclog.cql.schema.model import Column, Table, Version
from cdclog.quality.log_batch.arrays import Bools, Ints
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
    published_until: int | None = None  # the latest ordinary timestamp of earlier runs, if there were any
    starts_empty: bool = True  # no write to the table comes before these rows
    has_hidden_writes: bool = False  # which lie among these in time, but in a snapshot or in other streams
    from_log: bool = False  # some deltas are a real cluster's, kept as they were
    is_export: bool = False  # its images are, too
    published_ahead: tuple[int, int] | None = None  # the range of earlier runs' far-future timestamps

    @cached_property
    def partition_key(self) -> list[Column]:
        return self._logged(self.table.current.partition_key)

    @cached_property
    def clustering_key(self) -> list[Column]:
        return self._logged(self.table.current.clustering_key)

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
    def epochs(self) -> Ints:
        return np.array([version.epoch for version in self.table.versions], np.int64)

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
        renamed = max((c.named_since for c in (*self.partition_key, *self.clustering_key)), default=0)
        return np.arange(len(self.table.versions)) >= renamed

    @cached_property
    def has_gaps(self) -> Bools:
        """Whether a base row can change, at any timestamp, without these rows showing it.

        That takes a version with CDC off or with hidden keys; or one without images, whose published
        CDC batches a later run does not restate. A gap ends with its truncation epoch.
        """
        is_unlogged = ~self.is_logged | ~self.shows_keys
        if self.published_until is not None:
            is_unlogged |= ~(self.has_pre_images | self.has_post_images)
        # A run's options start a new version, often before the old one has had a write.
        is_unlogged = is_unlogged & self.versions_where(lambda v: v.may_have_writes) | self.has_hidden_writes
        return np.isin(self.epochs, self.epochs[is_unlogged])

    def may_be_published(self, micros: Ints) -> Bools:
        if self.published_until is None:
            return np.zeros(len(micros), bool)
        first, last = self.published_ahead or (FOREVER, BEGINNING)
        return (micros <= self.published_until) | ((micros >= first) & (micros <= last))
