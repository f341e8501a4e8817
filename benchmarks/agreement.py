"""Shows that two cases have computed the same rows."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from benchmarks.workloads import COLUMNS, OPERATION, TIME
from cdclog.quality.log_batch.digests import combined, digests

# Stream ids and the random bits of cdc$time differ by design.
_COMPARED = ["pk", "ck", TIME, OPERATION, "cdc$batch_seq_no", "cdc$end_of_batch", *COLUMNS]
_COMPARED += [f"cdc$deleted_{name}" for name in COLUMNS]


def require_same_rows(window_output: Path, warehouse: Path) -> int:
    """Returns how many rows there are."""
    theirs, ours = _fingerprint(window_output), _fingerprint(warehouse / "tables" / "bench")
    if theirs != ours or not ours[0]:
        raise SystemExit(f"the window job's rows (count, digest) are {theirs}, but cdclog's are {ours}")
    return ours[0]


def require_same_log(*warehouses: Path) -> int:
    """Also in its stream ids, and in all but the random half of cdc$time. Returns how many rows there are."""
    more = {name: pc.field(name) for name in ("cdc$stream_id", "cdc$ttl")}
    more["cdc$time"] = pc.utf8_slice_codeunits(pc.field("cdc$time"), 0, 18)
    found = [_fingerprint(own / "tables" / "bench", **more) for own in warehouses]
    if len(set(found)) > 1 or not found[0][0]:
        raise SystemExit(f"the same writes gave different logs, whose (count, digest) are {found}")
    return found[0][0]


def _fingerprint(folder: Path, **more: pc.Expression) -> tuple[int, int]:
    """The same for the same rows in any order."""
    columns, count, total = {name: pc.field(name) for name in _COMPARED} | more, 0, 0
    for batch in ds.dataset(list(map(str, folder.rglob("*.parquet")))).to_batches(columns=columns):
        plain = (c.cast(pa.int64()) if pa.types.is_timestamp(c.type) else c for c in batch.columns)
        count, total = count + len(batch), total + int(combined(*map(digests, plain)).sum(dtype=np.uint64))
    return count, total % 2**64
