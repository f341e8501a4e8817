"""Shows cdclog's reports in Airflow: a tab on each DAG run, and an entry in the Browse menu."""

from cdclog.airflow import report_plugin

ReportPlugin = report_plugin()
