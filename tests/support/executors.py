"""What any executor must do. The expected rows are worked out by hand."""

import pyarrow as pa
import pyarrow.parquet as pq

from cdclog.execution.base import with_results

SCHEMA = pa.schema({"k": pa.int64(), "id": pa.binary(), "items": pa.list_(pa.string())})
ROWS = [(2, b"\x7f\0\0", ["a"]), (1, b"\x80\0\0", None), (2, b"\0\0\0", []), (None, b"\xff\0\0", ["b"])]


def rows_of(dataset, *columns):
    def tuples(_, batches):
        return [tuple(row[name] for name in columns) for batch in batches for row in batch.to_pylist()]

    return dataset.collect(tuples)


def check_executor(executor, folder):
    pq.write_table(
        pa.table(list(map(list, zip(*ROWS, strict=True))), schema=SCHEMA), file := folder / "seven.x.parquet"
    )
    rows = executor.read_files(SCHEMA, [str(file)])
    twos = rows.where(("k", ">=", 2), ("k", "in", [1, 2])).select("k").distinct()

    assert rows_of(twos, "k") == [(2,)]
    assert rows_of(executor.read_files(SCHEMA, [str(file)], with_task=True), "task") == [("seven",)] * 4
    wider = SCHEMA.append(pa.field("new", pa.int32()))
    assert rows_of(executor.read_files(wider, [str(file)]), "new") == [(None,)] * 4
    assert len(rows_of(rows.where(), "k")) == 4
    assert len(rows_of(rows.union(executor.read_table(None, SCHEMA)).union(rows), "k")) == 8
    assert sorted(rows_of(rows.join(twos, ["k"], "left_semi"), "items")) == [([],), (["a"],)]
    assert set(rows_of(rows.join(twos, ["k"], "left_anti"), "k")) == {(1,), (None,)}
    assert len(rows_of(rows.join(twos.where(("k", "<", 0)), ["k"], "left_anti"), "k")) == 4
    pairs = rows.join(rows.alias("id", "other").select("k", "other"), ["k"], "inner")
    assert rows_of(pairs.compare("id", "<", "other"), "items") == [([],)]

    def read(task):
        yield pa.record_batch({"k": [task, -task]})
        yield f"task {task}"

    def total(_, batches):
        return [str(k) for batch in batches for k in batch["k"].to_pylist()]

    generated = executor.generate(*with_results(read, pa.schema({"k": pa.int64()})), [1, 2])
    found = generated.sort("k", ["k"], 4).collect(total)
    assert (sorted(found[:2]), found[2:]) == (["task 1", "task 2"], ["-2", "-1", "1", "2"])

    def singly(numbers):
        return (pa.record_batch({"k": [k]}) for k in numbers)

    left, right = (executor.generate(singly, pa.schema({"k": pa.int64()}), [range(n)]) for n in (8, 3))
    assert sorted(rows_of(left.join(right, ["k"], "left_anti"), "k")) == [(3,), (4,), (5,), (6,), (7,)]

    assert executor.map(abs, [-1, 2]) == [1, 2]
    groups = executor.map_reduce(lambda task: [(0, task), (1, -task)], [1, 2], sorted, 2)
    assert groups in ([[1, 2], [-2, -1]], [[-2, -1, 1, 2]])
