"""Queries and transactions, and the revision on which every change is a compare-and-swap."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any

from sqlalchemy import (
    Column,
    ColumnElement,
    Connection,
    Engine,
    Executable,
    Select,
    Table,
    event,
    func,
    select,
)
from sqlalchemy.engine import ExceptionContext

from cdclog.errors import StaleRunError, StateStoreError
from cdclog.state_store.tables import head

WAREHOUSE_LOCK = "warehouse"

_VALUES_PER_QUERY = 1000

OnLapse = Callable[[], object] | None


class Database(ABC):
    """Its engine autocommits, as a transaction is begun with the database's own statement."""

    _begin: str  # waits for any other transaction on the state store, so that they run one after another
    _insert: Callable[[Table], Any]

    def __init__(self, engine: Engine, name: str) -> None:
        self.engine, self.name = engine, name
        self.expected = 0  # the revision that this process last saw
        self._thread = threading.local()
        event.listen(engine, "handle_error", self._explain)

    @property
    @abstractmethod
    def place(self) -> str:
        """Tells this state store from a copy of it."""

    @property
    @abstractmethod
    def catalog(self) -> dict[str, str]:
        """The properties with which Iceberg's JDBC catalog lives beside the state."""

    @abstractmethod
    def version(self) -> int:
        """The format's, or 0 if there is no warehouse yet."""

    @abstractmethod
    def set_version(self, version: int) -> None: ...

    @abstractmethod
    def prepare(self) -> None:
        """Makes the place for a new warehouse's tables."""

    @abstractmethod
    def locked(self, name: str, holder: str, on_lapse: OnLapse = None) -> AbstractContextManager[None]:
        """Waits for a lock. `on_lapse` is called, again and again, while another process may get it too."""

    @abstractmethod
    def is_locked(self, name: str) -> bool:
        """Whether any process holds a lock. It does not wait."""

    @abstractmethod
    def require_locks(self) -> None:
        """Raises if a lock that was taken has since gone to another process."""

    @abstractmethod
    def vacuum(self) -> None:
        """Writes the tables anew, without what was deleted or overwritten. Not in a transaction."""

    def close(self) -> None:
        self.engine.dispose()

    def connect(self) -> Connection:
        return self.engine.connect()

    @property
    def open_transaction(self) -> Connection | None:
        return getattr(self._thread, "connection", None)

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        """Joins the one that this thread has open, if there is one."""
        if connection := self.open_transaction:
            yield connection
            return
        expected = self.expected
        with self.connect() as connection:
            try:
                self._thread.connection = connection
                connection.exec_driver_sql(self._begin)
                self.require_locks()
                yield connection
                connection.exec_driver_sql("COMMIT")
            except BaseException:
                self.expected = expected
                if not connection.invalidated:
                    with suppress(StateStoreError):  # The database may have rolled it back itself.
                        connection.exec_driver_sql("ROLLBACK")
                raise
            finally:
                self._thread.connection = None

    def connected(self) -> AbstractContextManager[Connection]:
        return nullcontext(self.open_transaction) if self.open_transaction else self.connect()

    def rows(self, query: Executable) -> Sequence[Any]:
        with self.connected() as connection:
            return connection.execute(query).all()

    def rows_with(self, query: Select[Any], column: Column[Any], values: Sequence[object]) -> Iterator[Any]:
        """Those in which the column has one of the values, which may be too many for one statement."""
        for start in range(0, len(values), _VALUES_PER_QUERY):
            yield from self.rows(query.where(column.in_(values[start : start + _VALUES_PER_QUERY])))

    def value(self, query: Executable) -> Any:
        rows = self.rows(query)
        return rows[0][0] if rows else None

    def next_id(self, table: Table) -> int:
        return int(self.value(select(func.max(table.c.id))) or 0) + 1

    def change(self, statement: Executable, rows: Sequence[Mapping[str, Any]] | None = None) -> int:
        """Runs the statement, or runs it for each of `rows`. Returns how many rows it changed."""
        with self.transaction() as connection:
            return 0 if rows == [] else connection.execute(statement, rows).rowcount

    def upsert(
        self, table: Table, rows: Iterable[Mapping[str, Any]], unless: ColumnElement[bool] | None = None
    ) -> None:
        """Replaces any row with the same key, `unless` that row meets the condition."""
        insert, key = self._insert(table), [column.name for column in table.primary_key]
        statement = insert.on_conflict_do_update(
            index_elements=key,
            set_={column.name: column for column in insert.excluded if column.name not in key},
            where=None if unless is None else ~unless,
        )
        # PostgreSQL refuses to change one row twice in a statement.
        self.change(statement, list({tuple(row[name] for name in key): row for row in rows}.values()))

    @property
    def revision(self) -> int:
        return int(self.value(select(head.c.revision)))

    def require_unchanged(self) -> int:
        self.require_locks()
        if self.revision != self.expected:
            raise self._overtaken()
        return self.expected

    def advance(self) -> int:
        """Swap the expected revision for the next, which fences every other writer out."""
        swap = head.update().where(head.c.revision == self.expected).values(revision=self.expected + 1)
        if not self.change(swap):
            raise self._overtaken()
        self.expected += 1
        return self.expected

    def _overtaken(self) -> StaleRunError:
        return StaleRunError(
            f"another process has changed {self.name} meanwhile. Nothing is lost: run this command again"
        )

    def _explain(self, context: ExceptionContext) -> None:
        """SQLAlchemy's own error would quote the statement and its values."""
        if context.sqlalchemy_exception and not context.is_pre_ping:
            cause = str(context.original_exception).strip().partition("\n")[0]
            raise StateStoreError(f"the state store in {self.name} failed: {cause}")
