"""`cdclog airflow`, started in a folder of its own as a user would."""

import re
from contextlib import ExitStack

from tests.support.installed import CDCLOG, cdclog, clean_environment
from tests.support.live.airflow_api import Airflow, task_logs
from tests.support.live.servers import free_port, running, wait_for


class LocalStack(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.port = folder, free_port()
        for name in ("landing", "suites"):
            (folder / name).mkdir()

    def schedule(self, schedule):
        settings = f"inputs = ['landing']\nsuites = 'suites'\n[airflow]\nport = {self.port}\n"
        (self.folder / "cdclog.toml").write_text(f"{settings}schedule = '{schedule}'\n")

    def up(self):
        output = self.folder / "output.log"
        self.process = self.enter_context(
            running([*CDCLOG, "airflow"], output, cwd=self.folder, env=clean_environment())
        )

        def login():
            assert self.process.poll() is None, output.read_text()
            return re.search(r"Airflow is at (\S+)\nUser: admin\nPassword: (\S+)\n", output.read_text())

        self.airflow = Airflow(*wait_for("the address and the login", login).groups())
        self.callback(self.airflow.client.close)
        self.airflow.wait_for_dags()

    def log(self):
        return cdclog(self.folder, "show", "--format", "jsonl").splitlines()

    def task_logs(self):
        return task_logs(self.folder / "warehouse" / "airflow")
