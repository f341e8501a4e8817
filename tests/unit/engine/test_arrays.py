"""The engine's index arithmetic, against Python's own sorting and Arrow's own conversions."""

import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from cdclog.engine.columnar import arrays
from tests.support.scripts import seeded

# Extremes make keys too wide to share a word, and their neighbours tie on the bits that fit.
KEYS = st.integers(0, 2) | st.sampled_from([-(2**63), 1 - 2**63, 2**40, 2**40 + 1, 2**63 - 2, 2**63 - 1])


@seeded(300)
@given(st.lists(st.tuples(KEYS, st.booleans(), KEYS.map(lambda key: key + 2**63)), max_size=40))
def test_the_order_is_stable_for_keys_of_any_width(rows):
    keys = [np.array([row[n] for row in rows], type_) for n, type_ in enumerate((np.int64, bool, np.uint64))]
    assert arrays.order_by(*keys).tolist() == sorted(range(len(rows)), key=rows.__getitem__)


@seeded(100)
@given(st.lists(st.none() | st.text("ab", max_size=2), max_size=30), st.integers(0, 10))
def test_a_slice_keeps_its_nulls_and_ranks(values, skipped):
    column, values = pa.array(values, pa.string())[skipped:], values[skipped:]
    ranked = sorted(set(values), key=lambda value: (value is None, value))
    assert arrays.present(column).tolist() == [value is not None for value in values]
    assert arrays.rank_of(column).tolist() == [ranked.index(value) for value in values]


def test_items_behind_a_null_list_are_left_out():
    lists = pa.ListArray.from_arrays([0, 1, 3, 4], [1, 2, 3, 4], mask=pa.array([False, True, False]))
    counts, items = arrays.unnest(lists)
    assert (counts.tolist(), items.to_pylist()) == ([1, 0, 1], [1, 4])
