"""Gives manifests to a run that format 1 left in mid-publication, so that it is finished as any other.

That format staged files under `staging/` and moved them into their tables one by one. It kept no list of
them, so only their row counts can show that none is lost.
"""

from dataclasses import replace

from cdclog import times
from cdclog.cql.schema.model import Table
from cdclog.engine.ring.generations import Generation
from cdclog.filesystem import copy_file, names_in
from cdclog.iceberg import manifests
from cdclog.iceberg.manifests import DataFile
from cdclog.pipeline.context import RunContext
from cdclog.pipeline.deletes import superseded
from cdclog.pipeline.ingest.result import TableIngest
from cdclog.pipeline.outputs import LOG, MUTATIONS, table_folders
from cdclog.pipeline.stage_results import LogManifest
from cdclog.quality.results import ValidationResult


def adopt(run: RunContext) -> None:
    if run.plan.folders:
        return
    run.plan = replace(run.plan, folders=table_folders(run.plan.schema, run.base, str(run.id)))
    ingested = run.ingested()
    tables = {n: _writes(run, run.tables[n], own, ingested.rejected) for n, own in ingested.tables.items()}
    run.save("ingest", ingested := replace(ingested, tables=tables))
    for generation in ingested.generations:
        emitted = run.emitted(generation)
        logs = {id_: _log(run, run.tables[id_], generation) for id_ in emitted.metrics}
        run.save(f"emit-{generation.id}", emitted := replace(emitted, logs=logs))
        result = run.load(ValidationResult, name := f"check-{generation.id}")
        run.save(name, replace(result, manifest=manifests.digest([*ingested.files, *emitted.files])))
    run.save("plan", run.plan)  # Last, as it says that the rest is done.


def _writes(run: RunContext, table: Table, ingested: TableIngest, rejected: int) -> TableIngest:
    files = _moved_files(f"{run.staging}/writes/{table.id}", run.data_folder(table, MUTATIONS))
    # Rejected writes were taken out after they had been counted, which leaves the count without proof.
    if _rows(files) != ingested.rows and not (rejected and files and names_in(f"{run.staging}/writes")):
        raise run.lost(f"staged writes of {table.full_name} are missing")
    limit = times.now() + times.PLAUSIBLE_SKEW
    ends = [end for span in ingested.spans.values() for end in span]
    plausible = [end for end in ends if end <= limit and not times.is_implausibly_old(end)]
    watermark = max(plausible, default=times.BEGINNING)
    return replace(ingested, files=files, watermark=watermark)


def _log(run: RunContext, table: Table, generation: Generation) -> LogManifest:
    staged = f"{run.staging}/log/{table.id}/{generation.id}"
    metrics = run.emitted(generation).metrics[table.id]
    rows = _moved_files(staged, run.data_folder(table, LOG), "rows", f"{generation.id}-")
    names = [name for name in names_in(staged) if name.startswith("retractions")]
    retractions = [manifests.described(f"{staged}/{name}") for name in names]
    if (_rows(rows), _rows(retractions)) != (
        metrics.new_rows + metrics.restated_rows,
        metrics.restated_groups,
    ):
        raise run.lost(f"staged log rows of {table.full_name} are missing")
    [interval] = (i for i in run.warehouse.state.timeline(table, run.base) if i.generation == generation)
    return LogManifest(rows, retractions, superseded(run, table, interval, retractions))


def _moved_files(staged: str, folder: str, kind: str = "", prefix: str = "") -> list[DataFile]:
    """The files of a kind, once those that were not yet moved to the table's folder are there too."""
    for name in names_in(staged):
        if name.startswith(kind):
            copy_file(f"{staged}/{name}", f"{folder}/{prefix}{name}")
    return [manifests.described(f"{folder}/{n}") for n in names_in(folder) if n.startswith(prefix + kind)]


def _rows(files: list[DataFile]) -> int:
    return sum(manifests.row_count(file.location) for file in files)
