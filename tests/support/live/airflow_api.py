"""The little of Airflow's REST API that the live tests use."""

import httpx

from tests.support.live.servers import wait_for


class Airflow:
    def __init__(self, url, password, user="admin"):
        self.url, self.user, self.password = url, user, password
        self.client = httpx.Client(base_url=url, timeout=120, trust_env=False)
        login = {"username": user, "password": password}
        answer = wait_for("Airflow", lambda: self.client.post("/auth/token", json=login))
        self.token = answer.raise_for_status().json()["access_token"]
        self.client.headers["Authorization"] = f"Bearer {self.token}"

    def wait_for_dags(self):
        for dag_id in ("cdc_pipeline", "cdc_maintenance"):
            wait_for(dag_id, lambda dag_id=dag_id: self.client.get(f"/api/v2/dags/{dag_id}").is_success)

    def call(self, method, path, **options):
        response = self.client.request(method, f"/api/v2{path}", **options)
        assert response.is_success, response.text
        return response.json()

    def runs(self, dag_id="cdc_pipeline"):
        return self.call("GET", f"/dags/{dag_id}/dagRuns", params={"order_by": "id", "limit": 100})[
            "dag_runs"
        ]

    def trigger(self, dag_id, **conf):
        return self.call("POST", f"/dags/{dag_id}/dagRuns", json={"logical_date": None, "conf": conf})

    def pause(self, dag_id, paused):
        self.call("PATCH", f"/dags/{dag_id}", json={"is_paused": paused})

    def clear(self, run, task_id):
        """As the button in the UI does it: the task and its downstream, whatever their state."""
        scope = {"dag_run_id": run["dag_run_id"], "task_ids": [task_id], "include_downstream": True}
        options = {"dry_run": False, "only_failed": False, "reset_dag_runs": True}
        self.call("POST", f"/dags/{run['dag_id']}/clearTaskInstances", json=scope | options)

    def final_state(self, run):
        def ended():
            state = self.call("GET", path_of(run))["state"]
            return state in ("success", "failed") and state

        return wait_for(f"the end of {run['dag_run_id']}", ended, seconds=1800, pause=3)

    def tasks(self, run):
        """By id, or by id and label if mapped."""
        found = self.call("GET", f"{path_of(run)}/taskInstances")["task_instances"]
        return {
            (t["task_id"], t["rendered_map_index"]) if t["map_index"] >= 0 else t["task_id"]: t for t in found
        }

    def states(self, run):
        return {name: task["state"] for name, task in self.tasks(run).items()}

    def run_with_input(self):
        """The first DAG run that found something new."""

        def find():
            return next((run for run in self.runs() if self.states(run).get("plan") == "success"), None)

        return wait_for("a run to plan", find, pause=5)


def task_logs(*homes):
    """Every task's log under some Airflow homes, the newest last."""
    files = [file for home in homes for file in (home / "logs").glob("dag_id=*/**/*.log")]
    return "".join(file.read_text() for file in sorted(files, key=lambda file: file.stat().st_mtime))


def path_of(run):
    return f"/dags/{run['dag_id']}/dagRuns/{run['dag_run_id']}"
