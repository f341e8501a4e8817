"""Fixtures for the commit log's tests."""

import pytest

from tests.support.local_site import without_jvm
from tests.support.segment_site import SegmentSite
from tests.support.segments import Table

T = Table("ks.t", {"p": "int"}, {"c": "int"}, {"v": "int", "w": "text", "s": "set<int>"}, {"n": "int"})
QUIET = Table("ks.quiet", {"p": "int"}, columns={"secret": "text"}, options="cdc = false")


@pytest.fixture(autouse=True, scope="module")
def no_jvm():
    with without_jvm():
        yield


@pytest.fixture
def site(tmp_path):
    return SegmentSite(tmp_path, T, QUIET)
