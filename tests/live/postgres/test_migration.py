"""The steps of migration that PostgreSQL has had to take, for a user whose search path lacks our schema."""

from cdclog.api import open_warehouse


def test_a_database_of_format_4_gains_the_later_tables(server, site):
    with open_warehouse(None, site.config, create=True) as warehouse:
        warehouse.state.runs.begin(holds_lock=False)
    for statement in (
        *(
            f"DROP TABLE cdclog.{name}"
            for name in ("consumers", "erasures", "secrets", "waiting", "last_poll", "segments")
        ),
        "DROP INDEX cdclog.inputs_by_location",
        "ALTER TABLE cdclog.runs DROP lineage",
        "ALTER TABLE cdclog.inputs DROP mutations",
        "ALTER TABLE cdclog.files DROP run",
        "UPDATE cdclog.format SET version = 4",
    ):
        server.sql(site.state.rpartition("/")[2], statement)
    with open_warehouse(None, site.config) as warehouse:
        state = warehouse.state
        state.consumers.advance("a.t", "c", 1)
        assert (state.consumers.positions("a.t"), state.runs.in_flight()) == ({"c": 1}, [])
        assert (state.runs.backlog(0), list(state.runs.publication_times([1, 2]))) == ((0, None), [1])
        assert (state.backlog.waiting(), state.backlog.last_poll()) == ([], (None, 0))
        state.offsets.record_segments({"a.log": 7})
        assert state.offsets.segments(int) == {"a.log": 7}
