"""The steps of migration that PostgreSQL has had to take, for a user whose search path lacks our schema."""

from cdclog.api import open_warehouse


def test_a_database_of_format_4_gains_its_consumers(server, site):
    with open_warehouse(None, site.config, create=True) as warehouse:
        warehouse.state.runs.begin(holds_lock=False)
    for statement in ("DROP TABLE cdclog.consumers", "UPDATE cdclog.format SET version = 4"):
        server.sql(site.state.rpartition("/")[2], statement)
    with open_warehouse(None, site.config) as warehouse:
        state = warehouse.state
        state.consumers.advance("a.t", "c", 1)
        assert (state.consumers.positions("a.t"), state.runs.in_flight()) == ({"c": 1}, [])
        assert (state.runs.backlog(0), list(state.runs.publication_times([1, 2]))) == ((0, None), [1])
