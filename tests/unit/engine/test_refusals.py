"""List edits by index, against lengths worked out by hand."""

import pyarrow as pa
import pytest

from cdclog.engine.cdc_log.emitter import Emitter
from cdclog.engine.columnar.arrays import numbers
from cdclog.engine.mutation_schema import STREAM
from cdclog.engine.reconcile.refusals import refused_edits
from cdclog.engine.ring.generations import Generation, Interval
from cdclog.pipeline.simulate import default_streams, read_script

FIRST_RUN = """CREATE TABLE a.t (k int PRIMARY KEY, l list<int>) WITH cdc = {'enabled': true};
    UPDATE a.t USING TIMESTAMP 10 SET l = [1, 2, 3] WHERE k = 0;
    UPDATE a.t USING TIMESTAMP 20 SET l[3] = 9 WHERE k = 0;
    DELETE l[2] FROM a.t USING TIMESTAMP 40 WHERE k = 0;"""
# Line 2 leaves two elements, which also puts the first run's last edit out of range.
SECOND_RUN = """UPDATE a.t USING TIMESTAMP 25 SET l[2] = 7 WHERE k = 0;
    UPDATE a.t USING TIMESTAMP 30 SET l = l - [1] WHERE k = 0;
    UPDATE a.t USING TIMESTAMP 50 SET l[2] = 8 WHERE k = 0;
    UPDATE a.t USING TIMESTAMP 60 SET l[1] = 8 WHERE k = 0;
    UPDATE a.t USING TIMESTAMP 60 SET l[0] = 8 WHERE k = 1;
    DELETE FROM a.t USING TIMESTAMP 70 WHERE k = 0;
    DELETE l[1] FROM a.t USING TIMESTAMP 80 WHERE k = 0;"""


def out_of_range(index, state):
    return f"list index {index} is out of range: at that timestamp, l {state}"


EXPECTED = {
    1: [(3, out_of_range(3, "has only 3 elements")), (4, out_of_range(2, "has only 2 elements"))],
    2: [
        (3, out_of_range(2, "has only 2 elements")),
        (5, out_of_range(0, "is null")),
        (7, out_of_range(1, "is null")),
    ],
    3: [],
}


@pytest.mark.parametrize("chunk_rows", [1, 2, 3, 1000])
@pytest.mark.parametrize("run", EXPECTED)
def test_a_runs_own_edits_out_of_range_are_refused_as_the_emitter_refuses_them(run, chunk_rows):
    first = read_script(FIRST_RUN, 0)
    second = read_script(SECOND_RUN, 0, first.schema, run=2)
    table, rows = first.schema.tables["a.t"], pa.concat_batches([first.writes["a.t"], second.writes["a.t"]])
    streams = default_streams()

    def sorted_by(stream):
        return [rows.append_column(STREAM, stream).sort_by([(STREAM, "ascending"), ("start", "ascending")])]

    refusals = sorted(refused_edits(table, sorted_by(rows["token"]), run, chunk_rows))
    assert [(refusal.line, refusal.cause) for refusal in refusals] == EXPECTED[run]

    emitter = Emitter(table, Interval(Generation(0, 0, None, "default", len(streams))), streams, run)
    list(emitter.emit(sorted_by(pa.array(streams.locate(numbers(rows["token"]))))))
    assert sorted(emitter.refusals) == refusals
