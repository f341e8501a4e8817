"""Applies retention, compacts files and removes leftovers."""

from cdclog.spark_entrypoint import expire_main

if __name__ == "__main__":
    expire_main()
