"""`python -m tests.live.broker.small_pieces ARGS...` runs cdclog as if every table were large."""

from cdclog.cli.main import main
from cdclog.pipeline.events import folder, legs

if __name__ == "__main__":
    legs.WRITES_PER_PIECE, folder.WRITES_WORTH_SPARK = 4000, 0
    main()
