"""Prepares the stack in docker-compose.yaml: its databases, login and bucket. Safe to repeat."""

import os
import subprocess
import time

from pyarrow import fs
from sqlalchemy import URL, create_engine, make_url

from cdclog.config import load_settings

S3_START_SECONDS = 120


def create_state_database(state: URL) -> None:
    """With an owner of its own, who cannot read Airflow's tables."""
    engine = create_engine(os.environ["AIRFLOW__DATABASE__SQL_ALCHEMY_CONN"], hide_parameters=True)
    with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        run = connection.exec_driver_sql
        if not run("SELECT 1 FROM pg_roles WHERE rolname = %s", (state.username,)).scalar():
            run(f'CREATE USER "{state.username}" PASSWORD %s', (state.password,))
        if not run("SELECT 1 FROM pg_database WHERE datname = %s", (state.database,)).scalar():
            run(f'CREATE DATABASE "{state.database}" OWNER "{state.username}"')


def create_admin(password: str) -> None:
    """With no terminal, Airflow reads the password from standard input, twice."""
    user = ["--username=admin", "--role=Admin", "--firstname=Admin", "--lastname=", "--email=admin@localhost"]
    command = ["airflow", "users", "create", *user]
    subprocess.run(command, input=f"{password}\n" * 2, text=True, start_new_session=True, check=True)


def create_s3_folder(location: str) -> None:
    s3 = fs.S3FileSystem(
        endpoint_override=os.environ["AWS_ENDPOINT_URL"],
        region=os.environ["AWS_REGION"],
        allow_bucket_creation=True,
    )
    deadline = time.monotonic() + S3_START_SECONDS
    while True:
        try:
            s3.create_dir(location.removeprefix("s3://"))
            return
        except OSError:
            if time.monotonic() > deadline:
                raise
            time.sleep(2)


if __name__ == "__main__":
    subprocess.run(["airflow", "db", "migrate"], check=True)
    create_admin(os.environ["AIRFLOW_ADMIN_PASSWORD"])
    create_state_database(make_url(os.environ["CDCLOG_STATE"]))
    settings = load_settings(secrets=False)
    for location in (settings.storage_location, *settings.inputs):
        if location.startswith("s3://"):
            create_s3_folder(location)
