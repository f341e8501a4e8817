"""cdclog's DAGs, for Airflow 3.3 or later. The names in `__all__` are public; the modules are private.

Each imports Airflow when it is called, as `cdclog airflow` must choose Airflow's home before that happens.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from cdclog.config import load_settings
from cdclog.paths import StrPath

if TYPE_CHECKING:
    from airflow.plugins_manager import AirflowPlugin
    from airflow.sdk import DAG, Asset

__all__ = [
    "erase_dag",
    "follow_dag",
    "log_asset",
    "maintenance_dag",
    "pipeline_dag",
    "report_plugin",
    "revert_dag",
]


def pipeline_dag(
    dag_id: str = "cdc_pipeline",
    *,
    config: StrPath | None = None,
    warehouse: StrPath | None = None,
    **dag_arguments: Any,
) -> DAG:
    """The DAG that reads new writes, then computes, checks and publishes their log.

    `config` and `warehouse` default as they do on the command line. Other arguments go to `DAG`, and win
    over the settings; `default_args`, `params` and `tags` are merged with cdclog's.
    """
    from cdclog.airflow import dags

    return dags.pipeline(dag_id, load_settings(warehouse, config, secrets=False), dag_arguments)


def follow_dag(
    dag_id: str = "cdc_follow",
    *,
    config: StrPath | None = None,
    warehouse: StrPath | None = None,
    **dag_arguments: Any,
) -> DAG:
    """The continuous DAG that runs `run --follow`. It starts paused. Arguments as for `pipeline_dag`."""
    from cdclog.airflow import dags

    return dags.follow(dag_id, load_settings(warehouse, config, secrets=False), dag_arguments)


def maintenance_dag(
    dag_id: str = "cdc_maintenance",
    *,
    config: StrPath | None = None,
    warehouse: StrPath | None = None,
    **dag_arguments: Any,
) -> DAG:
    """The DAG that runs `expire`. It starts paused, as it deletes data. Arguments as for `pipeline_dag`."""
    from cdclog.airflow import dags

    return dags.maintenance(dag_id, load_settings(warehouse, config, secrets=False), dag_arguments)


def revert_dag(
    dag_id: str = "cdc_revert",
    *,
    pipeline: str = "cdc_pipeline",
    config: StrPath | None = None,
    warehouse: StrPath | None = None,
    **dag_arguments: Any,
) -> DAG:
    """The DAG that runs `revert`, and emits the asset events of `pipeline`. See `pipeline_dag`."""
    from cdclog.airflow import dags

    return dags.removal(
        "revert", dag_id, pipeline, load_settings(warehouse, config, secrets=False), dag_arguments
    )


def erase_dag(
    dag_id: str = "cdc_erase",
    *,
    pipeline: str = "cdc_pipeline",
    config: StrPath | None = None,
    warehouse: StrPath | None = None,
    **dag_arguments: Any,
) -> DAG:
    """The DAG that runs `erase`. Arguments as for `revert_dag`."""
    from cdclog.airflow import dags

    return dags.removal(
        "erase", dag_id, pipeline, load_settings(warehouse, config, secrets=False), dag_arguments
    )


def log_asset(table: str, dag_id: str = "cdc_pipeline") -> Asset:
    """The asset that gets an event whenever the pipeline changes the log of `keyspace.table`."""
    from airflow.sdk import Asset

    return Asset(name=f"{dag_id}/{table}", uri=f"cdclog://{dag_id}/{table}", group="cdclog")


def report_plugin() -> type[AirflowPlugin]:
    """The plugin that shows every pipeline's reports, for the plugins folder. An entry point also has it."""
    from cdclog.airflow.plugin.reports import ReportPlugin

    return ReportPlugin
