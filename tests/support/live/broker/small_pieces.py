"""`python -m tests.support.live.broker.small_pieces ARGS...` runs cdclog as if every table were large."""

from cdclog.cli.main import main
from cdclog.sinks import plan
from cdclog.sinks.destinations import files

if __name__ == "__main__":
    plan.WRITES_PER_PIECE, files.WRITES_WORTH_SPARK = 4000, 0
    main()
