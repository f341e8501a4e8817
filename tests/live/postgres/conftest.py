import pytest

from tests.support.live.postgres import Postgres
from tests.support.site import Site


@pytest.fixture(scope="package")
def server():
    with Postgres() as server:
        server.sql("postgres", f"CREATE ROLE plain LOGIN PASSWORD '{server.password}'")
        yield server


@pytest.fixture
def new_state(server):
    """Returns the URL of a new database, for a user who may do no more than create a schema there."""

    def new_state():
        server.sql("postgres", f"GRANT CREATE ON DATABASE {(name := server.new_database())} TO plain")
        return server.url(name).replace(f"//{server.user}:", "//plain:")

    return new_state


@pytest.fixture
def site(tmp_path, new_state):
    site = Site(tmp_path)
    site.configure(new_state(), storage="storage", lease="8s")
    return site
