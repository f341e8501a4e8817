"""`python -m tests.support.live.broker.small_pieces ARGS...` runs cdclog as if every table were large."""

from cdclog.cli.main import main
from cdclog.execution import selection
from cdclog.sinks import plan

if __name__ == "__main__":
    plan.MUTATIONS_PER_BATCH, selection.DRIVER_COST = 4000, 0
    main()
