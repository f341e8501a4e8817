"""Plans runs, and marks them as published without computing anything."""

from cdclog.options import RunOptions
from cdclog.pipeline.plan import NothingNew, plan
from cdclog.state_store.published import Published

SCHEMA = "CREATE TABLE a.t (k int PRIMARY KEY, v text);\nUSE a;\n"


def consume(warehouse, *inputs, **options):
    """The text of the writes that a run would read."""
    run = plan(warehouse, list(map(str, inputs)), None, RunOptions(**options))
    if isinstance(run, NothingNew):
        return None
    run.plan.commit_offsets(warehouse.state, run.id)
    warehouse.state.publish(Published(run.plan.schema, clock=run.plan.clock))
    texts = (split.text() for split in run.plan.splits)
    return b"".join(texts).decode()
