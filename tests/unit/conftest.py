import pytest


@pytest.fixture(scope="module")
def no_jvm():
    # It imports the whole pipeline, which most files here do not need.
    from tests.support.local_site import without_jvm

    with without_jvm():
        yield
