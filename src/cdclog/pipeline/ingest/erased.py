"""Keeps out the writes to an erased partition that were made before its erasure."""

import numpy as np
import pyarrow as pa

from cdclog.engine.columnar import arrays
from cdclog.engine.columnar.arrays import Bools, numbers
from cdclog.state_store.erasures import ErasedPartitions
from cdclog.times import BEGINNING

ERASED = "are earlier writes to an erased partition"


def is_erased(erased: ErasedPartitions, mutations: pa.RecordBatch) -> Bools:
    """Only the keys of writes that are old enough are hashed, which in a live feed are none."""
    start = numbers(mutations["start"])
    if not len(old := np.flatnonzero(start <= erased.latest)):
        return np.zeros(len(mutations), bool)
    keys = mutations["partition"].take(old).dictionary_encode()
    limits = [erased.until.get(erased.digest(key), BEGINNING) for key in keys.dictionary.to_pylist()]
    until = np.array(limits, np.int64)[numbers(keys.indices)]
    # An erased write that was dated in the future is known by its own digest.
    later = old[(until > BEGINNING) & (start[old] > until)]
    writes = zip(
        *(mutations[name].take(later).to_pylist() for name in ("partition", "tiebreak")), strict=True
    )
    is_known = np.array([erased.digest(key, tiebreak or 0) in erased.until for key, tiebreak in writes], bool)
    return arrays.marked(len(mutations), old[start[old] <= until], later[is_known])
