"""Prepares the stack in docker-compose.yaml: Airflow's database and login, and the bucket. Safe to repeat."""

import json
import os
import subprocess
import time
from pathlib import Path

from pyarrow import fs

from cdclog.config import load_settings

S3_START_SECONDS = 120


def write_login() -> None:
    file = Path(os.environ["AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE"])
    file.touch(mode=0o600)
    file.write_text(json.dumps({"admin": os.environ["AIRFLOW_ADMIN_PASSWORD"]}))


def create_bucket(storage: str) -> None:
    s3 = fs.S3FileSystem(
        endpoint_override=os.environ["AWS_ENDPOINT_URL"],
        region=os.environ["AWS_REGION"],
        allow_bucket_creation=True,
    )
    deadline = time.monotonic() + S3_START_SECONDS
    while True:
        try:
            s3.create_dir(storage.removeprefix("s3://"))
            return
        except OSError:
            if time.monotonic() > deadline:
                raise
            time.sleep(2)


if __name__ == "__main__":
    subprocess.run(["airflow", "db", "migrate"], check=True)
    write_login()
    if storage := load_settings(secrets=False).storage:
        create_bucket(storage)
