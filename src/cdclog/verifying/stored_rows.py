"""The warehouse's side: the rows that the stored mutations leave, in token order."""

from collections.abc import Iterator

import numpy as np

from cdclog.engine.columnar import arrays
from cdclog.engine.columnar.arrays import numbers
from cdclog.engine.mutation_schema import value_field
from cdclog.engine.reconcile.batch import position_keys
from cdclog.engine.reconcile.chunking import reconcile
from cdclog.engine.reconcile.visibility import History
from cdclog.engine.select import as_selected
from cdclog.execution.base import Batches
from cdclog.verifying.plan import Comparison
from cdclog.verifying.rows import Row, encoded

_ROWS_AT_ONCE = 8192  # as Python objects


def stored_rows(comparison: Comparison, mutations: Batches, now: int) -> Iterator[Row]:
    """Those of `state`, with what a SELECT cannot show: when a row's marker was written, and expires."""
    for chunk in reconcile(comparison.ours, mutations, with_final_state=True, now=now):
        if chunk.is_final:
            yield from _rows(comparison, chunk.history, now)


def _rows(comparison: Comparison, history: History, now: int) -> Iterator[Row]:
    mutations, by_name = history.mutations, history.columns_in(comparison.ours.current)
    position, span = mutations.position, mutations.span
    live, gathered = [history.survivors(history.markers, now).row], []
    for column in comparison.values:
        source, lifetimes = by_name[column.name]
        cells = history.survivors(lifetimes, now)
        live.append(cells.row)
        gathered.append(source.gather(cells, position[cells.row], span))
    writes = np.unique(np.concatenate(live))
    written = arrays.highest(span, position[writes], mutations.time[writes])
    expiry = arrays.lowest(span, position[writes], mutations.expiry[writes])

    firsts = writes[arrays.run_starts(position[writes])]
    for begin in range(0, len(firsts), _ROWS_AT_ONCE):
        some = firsts[begin : begin + _ROWS_AT_ONCE]
        rows, at = mutations.rows.take(some), position[some]
        places = zip(
            numbers(rows["token"]).tolist(),
            rows["partition"].to_pylist(),
            position_keys(comparison.ours, rows).to_pylist(),
            strict=True,
        )
        key = [encoded(rows[value_field(column)], column.type) for column in comparison.key]
        values = [
            encoded(as_selected(own.take(at), column), column.type)
            for column, own in zip(comparison.values, gathered, strict=True)
        ]
        for place, own, newest, expires in zip(
            places, zip(*key, *values, strict=True), written[at].tolist(), expiry[at].tolist(), strict=True
        ):
            yield Row(place, own[: len(key)], own[len(key) :], newest, expires)
