"""The `cassandra://` source: a cluster's schema, and snapshots of its tables. It reads no log."""

import io
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from cdclog.cql.schema.model import Schema, Table
from cdclog.engine.mutation_schema import Origin
from cdclog.errors import InputError
from cdclog.iceberg.predicates import Predicate
from cdclog.iceberg.scan import scan
from cdclog.sources.base import Found, PlanningContext, ReadContext, ReadFindings, Source
from cdclog.sources.registry import CASSANDRA, source_name
from cdclog.sources.scylla import snapshot
from cdclog.sources.scylla.client import Connection
from cdclog.sources.scylla.config import CASSANDRA_SCHEME, Address, ClusterSettings
from cdclog.sources.scylla.describe import schema_text, table_ids
from cdclog.sources.scylla.source import ScyllaSource, add_scans, require_one_each
from cdclog.sources.scylla.splits import token_scans
from cdclog.sources.splits import Content, Offset, Split, SplitInput
from cdclog.sources.tabular.raw_batch import RawBatch, check_table
from cdclog.state_store.source_offsets import SourceOffsets

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Snapshots:
    """There is no offset to keep: a snapshot is known by its mutations, so a revert allows another."""

    has_input: bool = False

    def commit(self, store: SourceOffsets, run: int, findings: ReadFindings) -> None:
        pass

    def replayable(self) -> dict[str, str]:
        return {}


class CassandraSource(Source):
    offsets_type = Snapshots

    def __init__(self, context: PlanningContext, inputs: Sequence[str]) -> None:
        super().__init__(context, inputs)
        self._addresses: list[Address] = []

    def plan_schema(self) -> None:
        given = self.context.schema_file
        own = [Address.parse(given)] if given and source_name(None, given) == CASSANDRA else []
        self._addresses = list(dict.fromkeys(map(Address.parse, self.inputs)))
        if self.context.planner.options.snapshot:
            if wide := [address for address in self._addresses if not address.table]:
                raise InputError(f"a snapshot is of one table: end {wide[0]} with /keyspace.table")
            require_one_each(self._addresses)
        described: set[str] = set()  # keyspaces; the empty name stands for all
        for address in (*own, *self._addresses):
            with self._connection(address) as connection:
                if address.table:
                    table_ids(connection, address)
                if described.isdisjoint(("", address.keyspace)):
                    described.add(address.keyspace)
                    self._declare(address, schema_text(connection, address))

    def plan_splits(self) -> None:
        planner = self.context.planner
        if not (self._addresses and planner.options.snapshot) or planner.errors:
            return
        if self.context.counts["cluster_tables"]:  # Their scans have taken the statement numbers.
            raise InputError("take the snapshots of scylla:// and of cassandra:// inputs in separate runs")
        scans = []
        for address in self._addresses:
            table = planner.schema.find(address.full_name)
            check_table(table, Content.ROWS)
            snapshot.check_options(address, planner.options)
            if self._has_snapshot(table):
                raise snapshot.repeated(address, "has been loaded before")
            with self._connection(address) as connection:
                snapshot.require_murmur3(connection, address)
            self.context.found[f"{CASSANDRA_SCHEME}/{address.full_name}"] = Found(is_new=True)
            logger.info("Taking a snapshot of %s", address)
            scans += [(address, Content.ROWS, own) for own in token_scans(connection.settings.tasks)]
        add_scans(planner, scans)
        self.context.counts["cluster_tables"] = len(self._addresses)

    def pending_offsets(self) -> Snapshots:
        return Snapshots(bool(self._addresses and self.context.planner.options.snapshot))

    @staticmethod
    def read(split: Split, context: ReadContext) -> Iterator[RawBatch]:
        """Its splits have the format of ScyllaDB's, so that all of a run's scans share the rate limit."""
        return ScyllaSource.read(split, context)

    def _connection(self, address: Address) -> Connection:
        return Connection(ClusterSettings.of(self.context.warehouse.settings).for_planning().at(address))

    def _declare(self, address: Address, text: bytes) -> None:
        """As a schema file is, but with no offset: it is news only if it changes the schema."""
        planner = self.context.planner
        before, undo = planner.schema, planner.savepoint()
        planner.declared = Schema()
        planner.scan(SplitInput(str(address)), io.BytesIO(text), Offset(), 0, is_final=True)
        planner.declared = None
        if planner.schema != before:
            self.context.has_new_schema = True
            self.context.counts["cluster_schemas"] += 1
        elif not planner.errors:
            undo()  # Its statements are not to count in every run's summary.

    def _has_snapshot(self, table: Table) -> bool:
        warehouse = self.context.warehouse
        stored = warehouse.state.published().stored(table)
        if not stored.writes or stored.provenance.snapshot_until is None:
            return False
        where: list[Predicate] = [("epoch", "=", table.current.epoch), ("origin", "=", Origin.SNAPSHOT.value)]
        return any(map(len, scan(stored.writes, warehouse.settings.catalog, ["epoch"], where)))
