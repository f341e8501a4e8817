"""The plugin that shows reports in Airflow's UI."""
