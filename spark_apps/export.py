"""Sends each table's new change events to its Kafka topic."""

from cdclog.spark_entrypoint import export_main

if __name__ == "__main__":
    export_main()
