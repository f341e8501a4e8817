"""The plugin: a menu entry, a tab on each DAG run, and the web application behind them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from airflow.plugins_manager import AirflowPlugin

from cdclog.airflow.links import URL_PREFIX, plugin_path

if TYPE_CHECKING:
    from starlette.types import Receive, Scope, Send


class _LazyApplication:
    """Every task loads the plugins, but only the API server needs the web stack and the storage."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        from cdclog.airflow.plugin.api import app

        # Ours is about to replace Airflow's application in the scope, and needs it for its REST API.
        await app({**scope, "airflow_app": scope["app"]}, receive, send)


class ReportPlugin(AirflowPlugin):
    name = "cdclog"
    fastapi_apps = [{"name": "cdclog reports", "app": _LazyApplication(), "url_prefix": URL_PREFIX}]  # noqa: RUF012
    external_views = [  # noqa: RUF012
        {
            "name": "CDC reports",
            "href": f"{plugin_path()}/",
            "destination": "nav",
            "category": "browse",
            "url_route": "cdclog-reports",
        },
        {
            "name": "CDC report",
            "href": f"{plugin_path()}/dags/{{DAG_ID}}/runs/{{RUN_ID}}",
            "destination": "dag_run",
            "url_route": "cdclog-report",
        },
    ]
    is_registered = False

    @classmethod
    def on_load(cls, *args: Any, **kwargs: Any) -> None:
        ReportPlugin.is_registered = True  # not on `cls`, which may be a user's subclass
