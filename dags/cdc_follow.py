"""The Airflow DAG that publishes new CQL writes continuously. Its settings are in cdclog.toml."""

from cdclog.airflow import follow_dag

dag = follow_dag("cdc_follow")
