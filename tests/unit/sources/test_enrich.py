"""A delta-only log, exported in any format, gets the images that the writes themselves give."""

from random import Random

import pytest

from cdclog import InputError
from tests.support import exports
from tests.support.reading import in_time_order, read
from tests.support.real_logs import (
    FORMATS,
    HEADER,
    IMAGES,
    SEEDS,
    STREAM,
    TABLE,
    line,
    plain_log,
    random_logs,
    time,
)
from tests.support.scripts import START, project


@pytest.mark.parametrize("name", FORMATS)
def test_enriching_gives_the_images_of_the_writes(name):
    (export, holds), compared = FORMATS[name], 0
    for seed in SEEDS:
        schema, (columns, rows), expected = random_logs(seed)
        # Streams are independent, so those with a value that the format would damage can be left out.
        spoilt = {r["cdc$stream_id"] for r in rows if not all(holds(r[n], t) for n, t in columns.items())}
        if not (rows := [row for row in rows if row["cdc$stream_id"] not in spoilt]):
            continue
        rng = Random(seed)
        rows = rng.sample(rows, len(rows)) if seed % 3 else rows
        cut = rng.randrange(len(rows))
        files = {f"1-{name}": export(columns, rows[: cut + 3]), f"2-{name}": export(columns, rows[cut:])}

        reading = read(schema, files, **IMAGES)

        wanted = [row for row in expected if bytes.fromhex(row["cdc$stream_id"][2:]) not in spoilt]
        assert reading.log() == in_time_order(wanted), f"seed {seed}"
        compared += len(wanted)
    assert compared > 5 * len(SEEDS)


def enriched(*lines, **options):
    return read(TABLE, {"log.csv": HEADER + "".join(lines)}, **IMAGES | options)


def test_streams_and_times_are_kept_and_numbers_made_anew():
    old_variant = {"tail": "20fa-e8053e8a076f"}
    rows = enriched(line(1, 2, 1, "a"), line(2, 1, 1, "b", **old_variant)).log()
    assert project(rows, "cdc$stream_id", "cdc$time", "seq", "op", "v", "cdc$end_of_batch") == [
        (STREAM, time(1), 0, 2, "a", None),
        (STREAM, time(1), 1, 9, "a", True),
        (STREAM, time(2, **old_variant), 0, 0, "a", None),
        (STREAM, time(2, **old_variant), 1, 1, "b", None),
        (STREAM, time(2, **old_variant), 2, 9, "b", True),
    ]


def test_a_stale_image_is_recomputed():
    lines = (line(1, 1, 1, "a"), line(2, 0, 1, "stale", last=""), line(2, 1, 1, "b", seq=1))
    assert project(enriched(*lines, postimage=False).log(), "op", "v") == [(1, "a"), (0, "a"), (1, "b")]


def test_expiry_deletes_keep_their_operations_and_delete():
    lines = (line(1, 2, 1, "a"), line(2, -3, 1), line(3, 1, 1, "b"), line(4, -4), line(5, 1, 1, "c"))
    rows = enriched(*lines, postimage=False).log()
    assert project(rows, "op", "v") == [(2, "a"), (0, "a"), (-3, None), (1, "b"), (-4, None), (1, "c")]


@pytest.mark.parametrize("missing", range(3))
def test_a_cdc_batch_that_lacks_a_row_waits(missing):
    group = [line(2, 1, n, "b", seq=n, last="True" if n == 2 else "") for n in range(3)]
    reading = enriched(line(1, 2, 1, "a"), *group[:missing], *group[missing + 1 :], postimage=False)
    assert (project(reading.log(), "v"), reading.pending) == ([("a",)], 2)


def test_a_delta_that_lost_its_only_value_is_still_logged():
    reading = enriched(line(1, 2, 1, "a"), line(2, 1, 1), preimage="false")
    assert project(reading.log(), "op", "v") == [(2, "a"), (9, "a"), (1, None), (9, "a")]
    assert any("writes empty text like null" in warning for warning in reading.warnings)


def test_a_snapshot_is_state_and_not_log():
    files = {"log.csv": HEADER + line(1, 1, 1, "new"), "base.csv": "7,1,old\r\n7,2,other\r\n"}
    reading = read(TABLE, files, snapshot=True, **IMAGES)
    assert project(reading.log(), "op", "v") == [(0, "old"), (1, "new"), (9, "new")]
    assert project(reading.state(), "ck", "v") == [(1, "new"), (2, "other")]


@pytest.mark.parametrize("dump", ["k,l\n1,[5]\n", "INSERT INTO ks.t (k, l) VALUES (1, [5]);"])
def test_a_snapshot_never_expires_by_default_and_its_lists_take_both_ends(dump):
    schema = "CREATE TABLE ks.t (k int PRIMARY KEY, l list<int>) WITH default_time_to_live = 9;"
    both_ends = f"UPDATE ks.t USING TIMESTAMP {START} SET l = [4] + l, l = l + [6] WHERE k = 1;"
    reading = read(schema, {"dump": dump, "more.cql": both_ends}, snapshot=True)
    assert reading.state(now=START) == [{"k": 1, "l": [4, 5, 6]}]


def test_a_keys_only_log_is_refused():
    with pytest.raises(InputError, match="does not say what was written"):
        read(TABLE.replace("true", "true, 'delta': 'keys'"), {"log.csv": HEADER + line(1, 1, 1)})
    with pytest.raises(InputError, match="has only keys"):
        read(TABLE, {"log.csv": "cdc$stream_id,cdc$time,cdc$batch_seq_no,cdc$operation,pk,ck\n"})


@pytest.mark.parametrize(
    ("text", "written"),
    [(r"a\b", r'"a\\b"'), ("a\nb", r'"a\nb"'), ('say "hi"', r"say \"hi\""), (r"a\nb", r'"a\\nb"')],
)
def test_cqlsh_on_python_3_9(text, written):
    assert enriched(line(1, 1, 1, written)).log()[0]["v"] == text


@pytest.mark.parametrize("text", [r"a\b", "a\nb", 'x, "y"', "\\", "\x00\t\xa0é", r"a\nb, \\", " a "])
@pytest.mark.parametrize("name", FORMATS)
def test_awkward_text_survives(name, text):
    quoted = text.replace("'", "''")
    columns, rows = plain_log(f"{TABLE} UPDATE ks.t SET v = '{quoted}' WHERE pk = 0 AND ck = 0;")
    assert project(read(TABLE, {name: FORMATS[name][0](columns, rows)}).log(), "v") == [(text,)]


def test_a_null_marker_tells_empty_text_from_null():
    columns, rows = plain_log(f"{TABLE} UPDATE ks.t SET v = '' WHERE pk = 0 AND ck = 0;")
    reading = read(
        TABLE, {"log.csv": exports.cqlsh(columns, rows, header=True, null="NULL")}, null_marker="NULL"
    )
    assert (project(reading.log(), "v", "cdc$deleted_v"), reading.warnings) == ([("", None)], [])


def test_the_frame_of_cqlsh_round_select_json():
    columns, rows = plain_log(f"{TABLE} UPDATE ks.t SET v = 'a\"\\' WHERE pk = 0 AND ck = 0;")
    cell = exports.select_json(columns, rows).decode().replace("\\", "\\\\")
    framed = f"\n [json]\n{'-' * 40}\n {cell}\n(1 rows)\n"
    assert project(read(TABLE, {"out.txt": framed}).log(), "v") == [('a"\\',)]
