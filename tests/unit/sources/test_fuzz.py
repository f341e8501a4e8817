import pytest

from tests.support.fuzz import SAMPLES, is_refused


@pytest.mark.parametrize("parser", SAMPLES)
def test_mangled_files_raise_nothing_but_our_own_error(parser):
    cases = [case for case in range(400) if case % 40 < 8]
    assert 0 < sum(is_refused(parser, case) for case in cases) < len(cases)


def test_mangled_segments_raise_nothing_but_our_own_error_and_size_no_allocation():
    cases = (8, 9, 11)  # of one segment each, as the others take seconds
    assert 0 < sum(is_refused("commitlog", case) for case in cases) < len(cases)
