"""The cells of a collection or user type, as digests that set operations can compare."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from cdclog.cql.types import CqlType, SetType, UserType, element_key_type
from cdclog.quality.log_batch.arrays import Bools, Ints, Words, is_set, items_of, mask, spread
from cdclog.quality.log_batch.digests import combined, digests, identities


@dataclass(frozen=True)
class DigestedCells:
    """Cells that belong to steps. Both digests include the step, so cells of two steps never match."""

    change: Ints
    key: Words
    entry: Words  # the key with its value

    def changes_with(self, chosen: Bools, size: int) -> Bools:
        return mask(size, self.change[chosen])


class Elements:
    """A column of multi-cell values, taken apart."""

    def __init__(self, values: pa.Array, type_: CqlType) -> None:
        if isinstance(type_, UserType):
            fields = values.flatten()
            is_live = np.stack([is_set(field) for field in fields], axis=1)
            self._counts = is_live.sum(axis=1)
            self._keys = digests(pa.array(np.nonzero(is_live)[1]))
            self._values = np.stack([digests(field) for field in fields], axis=1)[is_live]
        else:
            self._counts, items = items_of(values)
            keys, contents = (items, None) if isinstance(type_, SetType) else items.flatten()
            self._keys = identities(keys, element_key_type(type_))
            self._values = self._keys if contents is None else digests(contents)
        self._starts = np.cumsum(self._counts) - self._counts

    def cells(self, rows: Ints, changes: Ints | None = None) -> DigestedCells:
        """The cells of these rows, which are one for each step unless `steps` says whose they are."""
        owner, nth = spread(np.where(rows >= 0, self._counts[rows.clip(0)], 0))
        change, item = owner if changes is None else changes[owner], self._starts[rows[owner]] + nth
        key = combined(change, self._keys[item])
        return DigestedCells(change, key, combined(key, self._values[item]))


def among(words: Words, others: Words) -> Bools:
    if not len(others):
        return np.zeros(len(words), bool)
    ordered = np.sort(others)
    return np.asarray(ordered.take(np.searchsorted(ordered, words), mode="clip") == words)
