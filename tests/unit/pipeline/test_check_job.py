"""The rules read Parquet files as they read rows in memory, however the files are cut."""

from tests.support.planted_faults import valid


def violations(staged, *log_files):
    counts = staged.metrics(log_files=log_files).counts
    return {rule: count.violations for rule, count in counts.items() if count.violations}


def test_two_tasks_may_not_share_a_stream():
    log = valid().log
    found = violations(valid(), log[:8], log[8:])
    assert found["stored_in_order"] == 1


def test_a_lost_file_is_noticed():
    assert violations(valid()) == {"every_write_is_logged": 6, "rows_add_up": 14}
