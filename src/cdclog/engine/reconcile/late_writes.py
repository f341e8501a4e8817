"""How far a late write reaches: to every later CDC batch of its partition that depends on state."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdclog.engine.columnar import arrays
from cdclog.engine.columnar.arrays import Bools, numbers
from cdclog.engine.reconcile.batch import MutationBatch
from cdclog.engine.reconcile.chunking import ReconciledChunk


class Reach(NamedTuple):
    """An entry per given mutation."""

    follows: Bools  # a new mutation of its partition comes before it, so its images may change
    is_redecided: Bools  # it also reads before it writes, so what it does may change
    follows_earlier_chunk: Bools  # a new mutation of its partition was in an earlier chunk


class LateWrites:
    """Must see every chunk, in order."""

    def __init__(self) -> None:
        self._changed = pa.array([], pa.binary())  # partitions with a new mutation in an earlier chunk

    def reach(self, chunk: ReconciledChunk, is_new: Bools) -> Reach:
        given, changed = chunk.given, self._changed
        earlier = np.asarray(pc.is_in(_partitions(given), changed)) if changed else np.zeros(len(given), bool)
        first_new = arrays.lowest(given.span, given.partition[is_new], given.cdc_batch[is_new])
        follows = earlier | (given.cdc_batch > first_new[given.partition])
        if chunk.is_final:
            self._changed = changed[:0]
        else:
            self._changed = pc.unique(pa.concat_arrays([changed, _partitions(given).filter(is_new)]))
        return Reach(follows, follows & given.reads_before_write, earlier)


def _partitions(given: MutationBatch) -> pa.Array:
    epoch = arrays.binary(arrays.big_endian(numbers(given.rows["epoch"]), 4))
    return arrays.joined(epoch, given.rows["partition"])
