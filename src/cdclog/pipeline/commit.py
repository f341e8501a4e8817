"""Adds a run's checked files to Iceberg, where they already lie. Each step may be repeated without harm."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from cdclog.cql.schema.model import Table
from cdclog.iceberg.manifests import Change
from cdclog.iceberg.refs import SnapshotRef
from cdclog.iceberg.table import NONCE_PROPERTY, RUN_PROPERTY, IcebergTable, Parent
from cdclog.pipeline.context import RunContext
from cdclog.pipeline.outputs import OUTPUTS
from cdclog.pipeline.stage_results import Checked


@dataclass(frozen=True)
class _OutputCommit:
    output: str
    table: IcebergTable
    change: Change
    parent: Parent
    location: str  # if it is yet to be made


class Commit:
    """`renames` retires the outputs that the run drops."""

    def __init__(
        self, run: RunContext, checked: Checked, tables: list[Table], renames: dict[SnapshotRef, str]
    ) -> None:
        self._run, self._renames, self._executor = run, renames, run.executors.spark
        self._by_table = [list(self._commits(table, checked)) for table in tables]
        self._all = [commit for commits in self._by_table for commit in commits]

    def _commits(self, table: Table, checked: Checked) -> Iterator[_OutputCommit]:
        run, stored = self._run, self._run.base.stored(table)
        summary = {RUN_PROPERTY: str(run.id), NONCE_PROPERTY: run.plan.nonce}
        for output in OUTPUTS:
            ref, is_kept = (
                stored.outputs.get(output.name),
                output.is_kept_for(table, run.plan.options_of(table)),
            )
            change = output.change(run, checked, table) if is_kept else None
            # A commit also undoes what an interrupted `expire` has left.
            if change and (not ref or stored.in_maintenance or change.alters(ref)):
                yield _OutputCommit(
                    output.name,
                    IcebergTable(self._executor.session, output.identifier(table)),
                    replace(change, summary=summary, order=output.order),
                    Parent(run.warehouse.identity.id, ref, stored.in_maintenance),
                    run.table_folder(table, output),
                )

    def require_parents(self) -> None:
        """Each commit asserts its parent too. This refuses before the run has decided anything."""
        freed = {ref.identifier for ref in self._renames}
        commits = [commit for commit in self._all if commit.table.identifier not in freed]
        for commit in commits:
            commit.table.require(commit.parent)
        self._create_namespaces()
        for commit in commits:
            if not commit.parent.ref:
                commit.table.require_creatable(commit.change.fields, commit.parent.warehouse, commit.location)

    def _create_namespaces(self) -> None:
        retired = (IcebergTable(self._executor.session, name) for name in self._renames.values())
        new = [*retired, *(commit.table for commit in self._all if not commit.parent.ref)]
        for table in {table.identifier.partition(".")[0]: table for table in new}.values():
            table.create_namespace()

    def apply(self) -> list[dict[str, SnapshotRef]]:
        """Returns, for each table, where the outputs that have changed now stand."""
        spark, storage = self._executor.session, self._run.warehouse.storage
        self._create_namespaces()
        for ref, name in self._renames.items():
            # After an earlier attempt, another table may have taken the old name.
            if (table := IcebergTable(spark, ref.identifier)).folder_in(storage) == ref.folder:
                table.rename(IcebergTable(spark, name))
        refs = self._executor.concurrently(
            lambda c: c.table.commit(c.change, c.parent, c.location), self._all
        )
        in_order = iter(refs)
        return [{commit.output: next(in_order) for commit in commits} for commits in self._by_table]
