"""The Airflow DAG that turns new CQL writes into a checked CDC log. Its settings are in cdclog.toml."""

from cdclog.airflow import pipeline_dag

dag = pipeline_dag("cdc_pipeline")
