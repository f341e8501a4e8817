"""All that cdclog uses of Airflow beyond its public interface. Check it against each new Airflow.

A plugin's routes get no public way to authenticate a user or to read DAGs and XComs: `airflow.sdk` works
only inside a task, and the REST API does not give an operator's arguments.
"""

from pathlib import Path

from airflow.api_fastapi.app import get_auth_manager
from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity
from airflow.api_fastapi.core_api.security import GetUserDep, requires_access_dag
from airflow.models.dag import DagModel, DagTag
from airflow.models.dagbag import DBDagBag
from airflow.models.xcom import XComModel
from airflow.utils.session import create_session
from sqlalchemy import select

from cdclog.airflow.links import PLAN_TASK, RUN_KEY, TAG

may_read_task_logs = requires_access_dag("GET", DagAccessEntity.TASK_LOGS)


def readable_pipelines(user: GetUserDep) -> list[str]:
    readable = get_auth_manager().get_authorized_dag_ids(user=user)
    query = select(DagModel.dag_id).join(DagTag).where(DagTag.name == TAG, ~DagModel.is_stale)
    with create_session(scoped=False) as session:
        tagged = session.scalars(query.order_by(DagModel.dag_id)).all()
    return [dag_id for dag_id in tagged if dag_id in readable and reports_folder(dag_id)]


def reports_folder(dag_id: str) -> Path | None:
    """None unless the DAG is a cdclog pipeline.

    The path comes from the serialised DAG, which only its author controls: never from a request, nor from an
    XCom, which users can edit.
    """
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
