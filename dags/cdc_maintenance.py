"""The Airflow DAG that applies retention and compacts the logs. Its settings are in cdclog.toml."""

from cdclog.airflow import maintenance_dag

dag = maintenance_dag("cdc_maintenance")
