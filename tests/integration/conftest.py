import pytest

from tests.support.site import Site


@pytest.fixture
def site(tmp_path):
    # Every path that reaches Spark, SQL or a URI has characters that are special there.
    return Site(tmp_path / "it's a [ware] house #1?%41")
