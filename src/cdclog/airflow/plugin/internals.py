"""What the API server can learn of the pipelines from Airflow's database.

This is the one module that reads Airflow's own models. A warehouse's path comes from the serialised DAG,
which only its author controls: never from a request, nor from an XCom, which users can edit.
"""

from __future__ import annotations

from pathlib import Path

from airflow.models.dag import DagModel, DagTag
from airflow.models.dagbag import DBDagBag
from airflow.models.xcom import XComModel
from airflow.utils.session import create_session
from sqlalchemy import select

from cdclog.airflow.links import PLAN_TASK, RUN_KEY, TAG


def pipeline_ids() -> list[str]:
    query = select(DagModel.dag_id).join(DagTag).where(DagTag.name == TAG, ~DagModel.is_stale)
    with create_session(scoped=False) as session:
        tagged = session.scalars(query.order_by(DagModel.dag_id)).all()
    return [dag_id for dag_id in tagged if reports_folder(dag_id)]


def reports_folder(dag_id: str) -> Path | None:
    """None unless the DAG is a cdclog pipeline."""
    with create_session(scoped=False) as session:
        dag = DBDagBag(load_op_links=False).get_latest_version_of_dag(dag_id, session=session)
    plan = dag.task_dict.get(PLAN_TASK) if dag and TAG in dag.tags else None
    warehouse = getattr(plan, "warehouse", None)
    return Path(warehouse, "reports") if isinstance(warehouse, str) else None


def planned_run(dag_id: str, run_id: str) -> int | None:
    query = XComModel.get_many(key=RUN_KEY, run_id=run_id, dag_ids=dag_id, task_ids=PLAN_TASK)
    with create_session(scoped=False) as session:
        value = str(session.scalar(query.with_only_columns(XComModel.value)))
    return int(value) if value.isdecimal() else None
