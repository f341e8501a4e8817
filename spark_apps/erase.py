"""Removes a partition from everything that is stored."""

from cdclog.spark_entrypoint import erase_main

if __name__ == "__main__":
    erase_main()
