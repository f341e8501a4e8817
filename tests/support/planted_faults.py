"""A small valid log, and faults to plant in it: at least one for each rule."""

from dataclasses import replace
from datetime import timedelta
from functools import cache

from tests.support.staging import RING, stage

CQL = """
CREATE TABLE ks.t (k int, c int, s text STATIC, v text, w int, tags set<int>, PRIMARY KEY (k, c))
    WITH cdc = {'enabled': true, 'preimage': 'full', 'postimage': true};
INSERT INTO ks.t (k, c, v, w, tags) VALUES (0, 1, 'first', 1, {1}) USING TIMESTAMP 1000;
UPDATE ks.t USING TIMESTAMP 2000 SET v = 'second', tags = tags + {2} WHERE k = 0 AND c = 1;
UPDATE ks.t USING TIMESTAMP 3000 AND TTL 60 SET w = 3 WHERE k = 0 AND c = 1;
UPDATE ks.t USING TIMESTAMP 4000 SET s = 'shared' WHERE k = 0;
DELETE FROM ks.t USING TIMESTAMP 5000 WHERE k = 0 AND c > 5 AND c < 9;
DELETE FROM ks.t USING TIMESTAMP 6000 WHERE k = 0 AND c = 1;
"""
# The log of those six writes, a name for each row.
ROWS = (
    *("insert", "insert post"),
    *("update pre", "update", "update post"),
    *("ttl pre", "ttl", "ttl post"),
    *("static", "static post"),
    *("range start", "range end"),
    *("delete pre", "delete"),
)
OPERATIONS = [2, 9, 0, 1, 9, 0, 1, 9, 1, 9, 6, 8, 0, 3]


@cache
def valid():
    return stage(CQL)["ks.t"]


def changed(names, column, value):
    """`value` may be a function of the cell's own."""

    def edit(rows):
        for name in names.split(", "):
            row = rows[ROWS.index(name)]
            row[column] = value(row[column]) if callable(value) else value

    return lambda staged: staged.edited(edit)


def rearranged(names, *into):
    """Adjacent rows give way to others."""

    def edit(rows):
        places = [ROWS.index(name) for name in names.split(", ")]
        rows[places[0] : places[-1] + 1] = [rows[ROWS.index(name)] for name in into]

    return lambda staged: staged.edited(edit)


def with_context(**changes):
    return lambda staged: staged.with_context(**changes)


def with_options(**changes):
    def plant(staged):
        table = staged.context.table
        version = replace(table.current, cdc=replace(table.current.cdc, **changes))
        return with_context(table=replace(table, versions=(version,)))(staged)

    return plant


def miscounted(name, by):
    return lambda staged: replace(
        staged, counts=replace(staged.counts, **{name: getattr(staged.counts, name) + by})
    )


def another_stream(own):
    return next(id_ for id_ in (RING.ids[:16], RING.ids[16:32]) if id_ != own)


EVERY_ROW, DELETE = ", ".join(ROWS), "delete pre, delete"
ROWS_OF_ONE = ", ".join(name for name in ROWS if not name.startswith(("static", "range")))

# Each is the rule that must object, the fault, and how to plant it.
FAULTS = [
    ("unique_key", "a row twice", rearranged("update", "update", "update")),
    (
        "stored_in_order",
        "two CDC batches swapped",
        rearranged("static, range end", "range start", "range end", "static", "static post"),
    ),
    ("time_is_timeuuid", "a version 4 UUID", changed(DELETE, "cdc$time", lambda t: f"{t[:14]}4{t[15:]}")),
    ("time_is_timeuuid", "no UUID", changed(DELETE, "cdc$time", "noon")),
    ("writetime_matches_time", "1 µs off", changed("ttl", "cdc$writetime", lambda t: t + timedelta(0, 0, 1))),
    ("time_in_generation", "a write at the generation's end", with_context(end=6000)),
    ("time_in_generation", "a write before its start", with_context(begin=1001)),
    ("time_in_generation", "another label", changed("ttl", "cdc$generation", lambda t: t + timedelta(1))),
    ("stream_in_generation", "an unknown id", changed(EVERY_ROW, "cdc$stream_id", bytes(16))),
    ("stream_in_generation", "a short id", changed(EVERY_ROW, "cdc$stream_id", b"\x01")),
    ("stream_matches_token", "another stream", changed(EVERY_ROW, "cdc$stream_id", another_stream)),
    ("sequence_is_dense", "a gap", changed("update post", "cdc$batch_seq_no", 3)),
    ("end_of_batch_is_last", "no end", changed("update post", "cdc$end_of_batch", None)),
    ("end_of_batch_is_last", "an early end", changed("update", "cdc$end_of_batch", True)),
    ("images_surround_deltas", "a late pre-image", rearranged("ttl pre, ttl", "ttl", "ttl pre")),
    ("images_surround_deltas", "images alone", rearranged("ttl")),
    ("rows_in_clustering_order", "a delta twice", rearranged("ttl", "ttl", "ttl")),
    ("one_partition_per_group", "another key", changed("range end", "k", 1)),
    ("range_bounds_well_formed", "an end before its start", changed("range end", "c", 2)),
    ("range_bounds_well_formed", "two starts", changed("range end", "cdc$operation", 5)),
    ("ttl_in_range", "zero", changed("ttl", "cdc$ttl", 0)),
    ("ttl_in_range", "over 20 years", changed("ttl", "cdc$ttl", 630_720_001)),
    ("ttl_only_on_writes", "on an image", changed("ttl post", "cdc$ttl", 60)),
    ("ttl_only_on_writes", "on a delete", changed("delete", "cdc$ttl", 60)),
    ("ttl_not_beside_dead_cell", "a deleted cell", changed("ttl", "cdc$deleted_v", True)),
    ("ttl_not_beside_dead_cell", "a deleted element", changed("ttl", "cdc$deleted_elements_tags", [1])),
    ("known_operation", "operation 10", changed("delete", "cdc$operation", 10)),
    ("written_with_cdc_on", "an unknown version", changed(DELETE, "cdc$version", 1)),
    ("keys_fit_operation", "a row delete without its row", changed("delete", "c", None)),
    ("keys_fit_operation", "no partition key", changed("range start, range end", "k", None)),
    ("cells_fit_operation", "a value in a delete", changed("delete", "v", "left over")),
    ("cells_fit_operation", "a value and its deletion", changed("update", "cdc$deleted_v", True)),
    ("cells_fit_operation", "values in a keys-only log", with_options(delta="keys")),
    ("cells_fit_operation", "elements out of order", changed("update post", "tags", [2, 1])),
    ("cells_fit_operation", "an empty set for null", changed("ttl", "tags", [])),
    ("static_rows_apart", "a static value in a row", changed("update", "s", "shared")),
    ("static_rows_apart", "a row's value in the static row", changed("static", "w", 1)),
    ("images_follow_options", "no post-image", rearranged("update post")),
    ("images_follow_options", "pre-images unasked for", with_options(preimage="false")),
    ("pre_image_columns", "a column left out", changed("update pre", "w", None)),
    ("pre_image_columns", "more than the changed columns", with_options(preimage="true")),
    ("pre_image_continues_history", "a stale value", changed("ttl pre, ttl post", "v", "first")),
    ("pre_image_continues_history", "a lost element", changed("ttl pre, ttl post", "tags", [2])),
    ("pre_image_continues_history", "no pre-image", rearranged("update pre")),
    ("post_image_is_pre_image_plus_delta", "the delta ignored", changed("update post", "v", "first")),
    ("post_image_is_pre_image_plus_delta", "another cell changed", changed("update post", "w", 7)),
    ("post_image_is_pre_image_plus_delta", "a stray element", changed("update post", "tags", [1, 2, 3])),
    ("every_write_is_logged", "a CDC batch lost", rearranged(DELETE)),
    (
        "every_group_has_a_write",
        "a CDC batch invented",
        changed(DELETE, "cdc$time", lambda t: t[:24] + "0" * 12),
    ),
    ("deltas_match_writes", "garbage throughout", changed("insert, insert post, update pre", "v", "GARBAGE")),
    ("deltas_match_writes", "another row throughout", changed(ROWS_OF_ONE, "c", 99)),
    ("deltas_match_writes", "another TTL", changed("ttl", "cdc$ttl", 61)),
    ("deltas_match_writes", "an update for an insert", changed("insert", "cdc$operation", 1)),
    ("deltas_match_writes", "another element", changed("update", "tags", [3])),
    ("deltas_match_writes", "a wider range", changed("range end", "cdc$operation", 7)),
    ("writes_add_up", "a write not counted", miscounted("logged", -1)),
    ("rows_add_up", "a row counted but not stored", miscounted("rows", 1)),
]
# The rules that only a later run can break, each with the kind of fault in `corruptions.py` that does.
LATER_FAULTS = {
    "key_not_published": "replaced_row_left",
    "late_writes_are_restated": "history_withheld",
    "only_restated_rows_are_removed": "published_row_removed",
    "removed_rows_are_in_feed": "retracted_rows_lost",
}
TABLE_RULES = {"current": "current_matches_writes", "history": "history_matches_writes"}
