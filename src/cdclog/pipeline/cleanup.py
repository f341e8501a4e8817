"""Removes the files of runs that are over, but for what they published."""

from cdclog.filesystem import names_in, remove_folder
from cdclog.pipeline.context import RunContext
from cdclog.pipeline.rejects.editing import remove_retried
from cdclog.pipeline.run_plan import Plan
from cdclog.state_store.runs import RunState
from cdclog.warehouse import Warehouse

RUNS_WITH_RESULTS = 1000  # A task that is cleared in Airflow reads its run's results again.


def clean_up(run: RunContext) -> None:
    runs = run.warehouse.state.runs
    runs.give_up(run.id)
    record = runs.get(run.id)
    if record and record.status is RunState.PUBLISHING:
        return
    if not (record and record.is_decided):
        remove_folder(run.rejects)
        if run.find(Plan, "plan"):  # It may have ended before it had a plan.
            for folder in run.own_folders():
                remove_folder(folder)
    remove_retried(run)
    remove_folder(run.staging)
    run.forget("plan")
    if record and record.is_decided:
        run.warehouse.state.results.forget_before(min([run.id - RUNS_WITH_RESULTS, *runs.with_leftovers()]))
    runs.note_cleaned(run.id)


def abandoned_runs(warehouse: Warehouse) -> list[int]:
    staged = (int(name) for name in names_in(warehouse.staging) if name.isdecimal())
    return warehouse.state.runs.with_leftovers(*staged)
