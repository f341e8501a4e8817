"""Takes back the writes of a run or of a file."""

from cdclog.spark_entrypoint import revert_main

if __name__ == "__main__":
    revert_main()
