"""Runs whenever there is new input, in one warm application."""

from cdclog.spark_entrypoint import follow_main

if __name__ == "__main__":
    follow_main()
