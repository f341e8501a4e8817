"""Runs the installed command in a folder of its own, as a user would."""

import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing

CDCLOG = (sys.executable, "-m", "cdclog")
TABLE = "CREATE TABLE ks.t (pk int PRIMARY KEY, v text) WITH cdc = {'enabled': true, 'preimage': true};\n"


def insert(pk, text, timestamp=1_700_000_000_000_000):
    return f"INSERT INTO ks.t (pk, v) VALUES ({pk}, '{text}') USING TIMESTAMP {timestamp};\n"


def clean_environment():
    return {k: v for k, v in os.environ.items() if not k.startswith(("AIRFLOW", "CDCLOG_", "PYSPARK_"))}


def cdclog(folder, *arguments, code=0, env=None):
    done = subprocess.run(
        [*CDCLOG, *map(str, arguments)],
        cwd=folder,
        env=clean_environment() | (env or {}),
        capture_output=True,
        text=True,
        timeout=1200,
    )
    assert done.returncode == code, done.stdout[-6000:] + done.stderr[-3000:]
    return done.stdout


def dags_test(folder, conf, code=0, dag_id="cdc_pipeline", env=None):
    return cdclog(
        folder, "airflow", "--", "dags", "test", dag_id, "--conf", json.dumps(conf), code=code, env=env
    )


def airflow_rows(folder, sql):
    with closing(sqlite3.connect(folder / "warehouse" / "airflow" / "airflow.db")) as database:
        return database.execute(sql).fetchall()


def last_task_states(folder):
    """(state, tries) by task, or by task and label if it is mapped."""
    sql = """SELECT task_id, rendered_map_index, task_instance.state, try_number FROM task_instance
             JOIN dag_run USING (dag_id, run_id) WHERE dag_run.id = (SELECT max(id) FROM dag_run)"""
    rows = airflow_rows(folder, sql)
    return {(task, label) if label else task: (state, tries) for task, label, state, tries in rows}


def announced(folder):
    sql = "SELECT asset.uri, asset_event.extra FROM asset_event JOIN asset ON asset.id = asset_id"
    return {uri: json.loads(extra)["new_rows"] for uri, extra in airflow_rows(folder, sql)}
