"""What the databases share: the queries that read, and joining a caller's transaction."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import sqlalchemy as sa

from anytick._base.errors import UsageError
from anytick._stores.engines import Database
from anytick._stores.rows.backend import Backend, after_all, tag
from anytick._stores.rows.operations import (
    END,
    Count,
    Get,
    Keys,
    Operation,
    Page,
    Places,
    Queues,
    Row,
    Scan,
    Trim,
    Write,
)
from anytick._stores.rows.sql.table import ROWS, TABLE

Run = Callable[..., list[Any]]
"""Runs a statement on some connection and gives its rows. SQLite's also takes parameters."""


class SqlBackend(Backend):
    """Texts go into statements as constants, through `Database.literal`."""

    _by_name = _by_queue = ROWS
    """The table, with any hint of the index to use."""
    _find = "instr"

    def __init__(self, database: Database, namespace: str, create_table: bool) -> None:
        self.kind = database.dialect
        self._database = database
        self._create_table = create_table
        self._prefix = tag(namespace) + "/"
        self._own_identity: object = None
        self._key = f"substr(name, {len(self._prefix) + 1})"
        self._queue = f"coalesce(substr(queue, {len(self._prefix) + 1}), '')"

    def prepare(self) -> None:
        self._database.ensure_tables([TABLE], self._create_table)
        self._own_identity = self._identity(self._database.query)

    def close(self) -> None:
        self._database.close()

    def _text(self, key_or_queue: str) -> str:
        return self._database.literal(self._prefix + key_or_queue)

    def _columns(self, bodies: bool = True) -> str:
        """The fields of a `Row`."""
        body = "coalesce(body, '')" if bodies else "''"
        texts = f"{body}, coalesce(note, ''), coalesce(holder, '')"
        return f"{self._key}, version, {self._queue}, at, {texts}, due, fence"

    def _source(self, read: Operation[Any]) -> tuple[str, str]:
        """The columns that a read gives, and the query that finds its rows in their order."""
        match read:
            case Get(keys, text):
                rows = f"{self._by_name} WHERE {self._among(keys)}{self._containing(text)}"
                return self._columns(), f"SELECT * FROM {rows}"
            case Scan():
                return self._columns(read.bodies), self._scan(read)
            case Places():
                return f"at, {self._key}", self._scan(read)
            case Keys():
                return self._columns(read.bodies), self._scan_keys(read)
            case Count(queue, start=start, end=end, limit=limit):
                some = f"{self._in(queue)} AND at BETWEEN {start} AND {end} {_limit(limit)}"
                return "n", f"SELECT count(*) AS n FROM (SELECT 1 {some}) counted"
            case Queues(prefix):
                return f"{self._queue}, at", self._queues(prefix)
        raise TypeError(f"unknown operation {read!r}")

    def _among(self, keys: Sequence[str]) -> str:
        return f"name IN ({','.join(map(self._text, keys)) or 'NULL'})"

    def _containing(self, text: str) -> str:
        return f" AND {self._find}(body, {self._database.literal(text)}) > 0" if text else ""

    def _in(self, queue: str) -> str:
        return f"FROM {self._by_queue} WHERE queue = {self._text(queue)}"

    def _place(self, operator: str, at: int, key: str) -> str:
        """Compare a row's place in its queue, in a form that searches the index."""
        return f"(at, name) {operator} ({at}, {self._text(key)})"

    def _scan(self, scan: Page[Any]) -> str:
        # One bound for each side, or the search might begin at the looser one.
        low, high, after = f"at >= {scan.start}", f"at <= {scan.end}", scan.after
        if after and scan.reverse and after[0] <= scan.end:
            high = self._place("<", *after)
        elif after and not scan.reverse and after[0] >= scan.start:
            low = self._place(">", *after)
        order = "at DESC, name DESC" if scan.reverse else "at, name"
        rows = f"{self._in(scan.queue)} AND {low} AND {high}"
        return f"SELECT * {rows} ORDER BY {order} {_limit(scan.limit)}"

    def _scan_keys(self, scan: Keys) -> str:
        low, high = f">= {self._text(scan.prefix)}", after_all(self._prefix + scan.prefix)
        if scan.after is not None and scan.reverse:
            high = min(high, self._prefix + scan.after)
        elif scan.after is not None and scan.after >= scan.prefix:
            low = f"> {self._text(scan.after)}"
        rows = f"{self._by_name} WHERE name {low} AND name < {self._database.literal(high)}"
        order = "name DESC" if scan.reverse else "name"
        return f"SELECT * FROM {rows} ORDER BY {order} {_limit(scan.limit)}"

    def _first_row(self, columns: str, prefix: str, beyond: str | None = None) -> str:
        """The first row of the first queue with this prefix, or of the first `beyond` another."""
        low = f"> {beyond}" if beyond else f">= {self._text(prefix)}"
        high = self._database.literal(after_all(self._prefix + prefix))
        rows = f"{self._by_queue} WHERE queue {low} AND queue < {high}"
        return f"SELECT {columns} FROM {rows} ORDER BY queue, at LIMIT 1"

    def _queues(self, prefix: str) -> str:
        return f"""
            WITH RECURSIVE found(queue_name) AS (
                SELECT ({self._first_row("queue", prefix)}) UNION ALL
                SELECT ({self._first_row("queue", prefix, "queue_name")})
                FROM found WHERE queue_name IS NOT NULL)
            SELECT queue_name AS queue,
                (SELECT at FROM {ROWS} WHERE queue = queue_name ORDER BY at LIMIT 1) AS at
            FROM found WHERE queue_name IS NOT NULL"""

    def _surplus(self, trim: Trim, columns: str) -> str:
        """The query for the rows that are to be trimmed."""
        rows = self._in(trim.queue)
        if trim.keep is None:
            return f"SELECT {columns} {rows} AND at < {trim.before} {first(trim.limit)}"
        last = f"SELECT at, name {rows} ORDER BY at DESC, name DESC LIMIT 1 OFFSET {trim.keep}"
        return f"""
            SELECT {columns} FROM (SELECT at, {columns} {rows} {first(trim.limit)}) oldest
            WHERE at < {trim.before} OR (at, name) <= ({last})"""

    @abstractmethod
    def _identity(self, run: Run) -> object:
        """What is the same for two connections only if they reach the same table."""

    def _is_own(self, run: Run) -> bool:
        """Whether `run` reaches this store's table."""
        if self._own_identity is None or self._identity(run) != self._own_identity:
            self._database.reset()  # the server may have restarted
            self.prepare()
            return self._identity(run) == self._own_identity
        return True

    def _join(self, connection: Any) -> Run:
        """Check that the caller's connection is to this database, and give a way to use it."""
        vendor, run = _adapt(connection)
        if vendor == self.kind.replace("mariadb", "mysql") and self._is_own(run):
            return run
        raise UsageError(
            f"this {vendor} connection is not to the store's own database, {self._database}; "
            "a job can join only a transaction of that database"
        )


def _adapt(connection: Any) -> tuple[str, Run]:
    if hasattr(connection, "vendor") and hasattr(connection, "cursor"):  # Django's

        def run(statement: str, *parameters: object) -> list[Any]:
            with connection.cursor() as cursor:
                marked = statement.replace("?", "%s") if parameters else statement
                cursor.execute(marked, parameters or None)
                return list(cursor.fetchall()) if cursor.description else []

        return connection.vendor, run
    if isinstance(connection, sa.Connection):

        def run(statement: str, *parameters: object) -> list[Any]:
            options = {"no_parameters": True}  # or % would be special
            result = connection.exec_driver_sql(statement, parameters or None, options)
            return [*map(tuple, result)] if result.returns_rows else []

        return connection.dialect.name.replace("mariadb", "mysql"), run
    raise UsageError(
        f"expected a sync SQLAlchemy Connection or a Django connection, "
        f"got {type(connection).__name__}"
    )


@contextmanager
def savepoint(run: Run) -> Iterator[None]:
    """A failure inside leaves the caller's transaction as it was."""
    run("SAVEPOINT anytick")
    try:
        yield
    except BaseException:
        with suppress(Exception):  # the connection may be lost, and the first error says why
            run("ROLLBACK TO SAVEPOINT anytick")
            run("RELEASE SAVEPOINT anytick")
        raise
    run("RELEASE SAVEPOINT anytick")


def steps(operations: Sequence[Operation[Any]]) -> list[list[Write] | Operation[Any]]:
    """The operations, with writes gathered into lists that can share their statements."""
    found: list[list[Write] | Operation[Any]] = []
    keys: set[str] = set()
    for operation in operations:
        if not isinstance(operation, Write):
            found.append(operation)
            continue
        own = {change.key for change in operation.changes}
        if found and isinstance(found[-1], list) and keys.isdisjoint(own):
            found[-1].append(operation)
            keys |= own
        else:
            found.append([operation])
            keys = own
    return found


def as_rows(found: Sequence[Sequence[Any]]) -> list[Row]:
    make = tuple.__new__  # twice as quick as Row(...)
    return [make(Row, fields) for fields in found]


def by_key(keys: Sequence[str], found: list[Any]) -> list[Row | None]:
    return [*map({row.key: row for row in as_rows(found)}.get, keys)]


def read_result(read: Operation[Any], found: list[Any]) -> object:
    """The result of a read, from the rows of its query."""
    match read:
        case Get(keys):
            return by_key(keys, found)
        case Count():
            return found[0][0]
        case Queues():
            return dict(found)
        case Places():
            return [*map(tuple, found)]
    return as_rows(found)


def _limit(limit: int) -> str:
    return f"LIMIT {min(limit, END)}"


def first(limit: int) -> str:
    """The clauses that pick a queue's first rows."""
    return f"ORDER BY at, name {_limit(limit)}"
