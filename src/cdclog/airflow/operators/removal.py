"""The tasks that revert and erase. Each is one Spark application, which holds the lock throughout."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from airflow.sdk import Context
from airflow.sdk.log import mask_secret

from cdclog.airflow.links import NO_RUN_KEY, RUN_KEY, ReportLink
from cdclog.airflow.operators.spark import Publisher
from cdclog.errors import InputError

if TYPE_CHECKING:
    from cdclog.pipeline.summary import RunSummary

_RECENT_RUNS = 20  # among which are the task's own


class RemovalOperator(Publisher):
    """`app` is the command. Its asset events are those of the DAG `pipeline`, which consumers listen to."""

    operator_extra_links = (ReportLink(),)

    def __init__(self, *, pipeline: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.asset_dag_id = pipeline

    def execute(self, context: Context) -> None:
        from cdclog import serde
        from cdclog.execution.selection import done_without_spark

        dry_run, dag_run = bool(context["params"].get("dry_run")), self.dag_run(context)
        with self.opened() as warehouse:
            request, runs = _REQUESTS[self.app](context["params"]), warehouse.state.runs
            command = resolve_name(f"cdclog.maintenance.{self.app}:{self.app}")
            # Bad input is thus told from a failure that a retry may get past, and starts no Spark.
            is_known = done_without_spark(
                lambda: self._note(context, command(warehouse, **request, dry_run=True))
            )
            if is_known and dry_run:
                return
            mask_secret(text := json.dumps(request | {"dry_run": dry_run}))  # An erasure's holds the key.
            try:
                self.submit(
                    context, warehouse.settings, "--request", text, "--dag-run", serde.dumps(dag_run).decode()
                )
            finally:
                recent = ((record, record.read_lineage()) for record in runs.recent(_RECENT_RUNS))
                if own := [record for record, lineage in recent if lineage and lineage.dag_run == dag_run]:
                    context["ti"].xcom_push(RUN_KEY, own[0].id)
            self.announce(context, [record for record in reversed(own) if record.summary])

    def _note(self, context: Context, preview: RunSummary) -> None:
        from cdclog.pipeline.summary import removal_lines

        lines = ["This DAG run has changed nothing.", *removal_lines(preview), *preview.warnings]
        self.log.info("%s", "\n".join(lines[1:]))
        context["ti"].xcom_push(NO_RUN_KEY, "\n".join(lines))


def _revert(params: Mapping[str, Any]) -> dict[str, Any]:
    file = (params.get("file") or "").strip() or None
    return {"run": params.get("run"), "file": file, "reread": bool(params.get("reread"))}


def _erase(params: Mapping[str, Any]) -> dict[str, Any]:
    lines = [line.partition("=") for line in params.get("key") or () if line.strip()]
    if not (params.get("table") and lines and all(equals for _, equals, _ in lines)):
        raise InputError("give the table, and each column of its partition key as COLUMN=VALUE")
    # A form's line may have spaces that nobody sees, and erasing the wrong key would seem to succeed.
    return {
        "table": params["table"].strip(),
        "key": [(name.strip(), value.strip()) for name, _, value in lines],
    }


_REQUESTS = {"revert": _revert, "erase": _erase}
