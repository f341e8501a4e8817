"""The Airflow DAG that runs `cdclog erase` when it is triggered. Its settings are in cdclog.toml."""

from cdclog.airflow import erase_dag

dag = erase_dag("cdc_erase")
