"""The Airflow DAG that runs `cdclog revert` when it is triggered. Its settings are in cdclog.toml."""

from cdclog.airflow import revert_dag

dag = revert_dag("cdc_revert")
