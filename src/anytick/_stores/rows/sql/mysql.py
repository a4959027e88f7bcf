"""Rows in MySQL 8 or MariaDB 10.6, where texts are kept as bytes."""

from base64 import b64encode
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any

from anytick._stores.engines import NOW, Database, execute
from anytick._stores.rows.operations import Operation, Places, Queues, Row
from anytick._stores.rows.sql.base import Run, by_key, savepoint
from anytick._stores.rows.sql.stepwise import (
    SAVED,
    Saved,
    StepwiseBackend,
    changes_rows,
    check_time,
)
from anytick._stores.rows.sql.table import BY_QUEUE, ROWS
from anytick._stores.rows.store import Answer

# At the default level a search also locks the gaps between rows, and takers would deadlock.
_READ_COMMITTED = "TRANSACTION ISOLATION LEVEL READ COMMITTED"
_REPLACE = """ON DUPLICATE KEY UPDATE
    queue = VALUES(queue), at = VALUES(at), version = VALUES(version), stamp = VALUES(stamp),
    note = coalesce(VALUES(note), note), body = coalesce(VALUES(body), body)"""
_MOST_ITEMS = 900  # MariaDB turns a list of 1,000 into a join, which may lock the whole table
_MOST_SEARCHES = 100
_MOST_BYTES = 2**20  # with one row of the largest size, it fits the default max_allowed_packet


class MysqlBackend(StepwiseBackend):
    _by_name = f"{ROWS} FORCE INDEX (PRIMARY)"
    _by_queue = f"{ROWS} FORCE INDEX ({BY_QUEUE})"
    _skip_locked = " FOR UPDATE SKIP LOCKED"
    _leaves_blanks = True

    def __init__(self, database: Database, namespace: str, create_table: bool) -> None:
        super().__init__(database, namespace, create_table)
        self.has_timeouts = database.owned and database.engine.driver == "pymysql"
        self._last_queues: dict[str, list[str]] = {}  # by prefix

    def apply(self, operations: Sequence[Operation[Any]], deadline: float) -> Answer:
        if not changes_rows(operations):
            with self._database.connect() as connection:
                return self._answer(partial(execute, connection), operations)
        with self._database.transaction() as connection:
            run = partial(execute, connection)
            if not connection.info.get(_READ_COMMITTED):
                # A user's connection must go back as it was, so there it is set each time.
                owned = connection.info[_READ_COMMITTED] = self._database.owned
                for statement in ("COMMIT", f"SET {'SESSION ' * owned}{_READ_COMMITTED}", "BEGIN"):
                    run(statement)
            answer = self._answer(run, operations)
            check_time(deadline)
        return answer

    def apply_within(self, connection: Any, operations: Sequence[Operation[Any]]) -> Answer | None:
        run = self._join(connection)
        run("SAVEPOINT anytick")
        try:
            run("RELEASE SAVEPOINT anytick")
        except Exception as error:
            if getattr(error, "orig", error).args[:1] == (1305,):  # no such savepoint
                return None
            raise
        with savepoint(run):
            return self._answer(run, operations)

    def _answer(self, run: Run, operations: Sequence[Operation[Any]]) -> Answer:
        now = run(f"SELECT {NOW['mysql']}")[0][0]
        return now, self._carry_out(run, operations, now)

    def _identity(self, run: Run) -> object:
        return run("SELECT hex(concat_ws(' ', @@hostname, @@port, @@datadir, database()))")[0][0]

    def _place(self, operator: str, at: int, key: str) -> str:
        return f"(at {operator} {at} OR at = {at} AND name {operator} {self._text(key)})"

    def _select(self, run: Run, columns: str, query: str) -> list[Any]:
        if columns in (self._columns(), self._columns(bodies=False)):
            rows = _packed(run, columns, query)
            return [
                (key, int(version), queue, int(at), body, note, holder, int(due), int(fence))
                for key, version, queue, at, body, note, holder, due, fence in rows
            ]
        return [
            [field.decode() if isinstance(field, bytes | bytearray) else field for field in row]
            for row in _fields(run, columns, query)
        ]

    def _read(self, run: Run, read: Operation[Any]) -> object:
        if isinstance(read, Places):
            return [(int(at), key) for at, key in _packed(run, *self._source(read))]
        if isinstance(read, Queues):
            return self._find_queues(run, read.prefix)
        return super()._read(run, read)

    def _find_queues(self, run: Run, prefix: str) -> dict[str, int]:
        """Ask which queue follows each. Those of last time are asked about in one round trip.

        MySQL would not search the index for a bound that comes from a recursive query.
        """
        found: dict[str, int] = {}
        asked, columns = set[str | None](), f"{self._queue}, at"
        wanted = {None, *self._last_queues.get(prefix, ())}
        while some := [*islice(wanted - asked, _MOST_SEARCHES)]:
            searches = (self._first_row(columns, prefix, q and self._text(q)) for q in some)
            found |= self._select(run, "", f"({') UNION ALL ('.join(searches)})")
            asked.update(some)
            wanted.update(found)
        self._last_queues[prefix] = [*found]
        return dict(sorted(found.items()))

    def _get(self, run: Run, keys: Sequence[str], locked: bool = False) -> list[Row | None]:
        rows = f"SELECT * FROM {self._by_name} WHERE"
        lists = _lists(map(self._text, keys)) if locked else []
        queries = [f"{rows} name IN ({names}) FOR UPDATE" for names in lists]
        found = []
        for query in queries or [f"{rows} {self._among(keys)}"]:
            found += self._select(run, self._columns(), query)
        return by_key(keys, found)

    def _lock(self, run: Run, names: list[str]) -> dict[str, Sequence[int]]:
        # Only a row that exists can be locked alone. They are taken in order, against deadlocks.
        found: dict[str, Sequence[int]] = {}
        for some in _lists(map(self._database.literal, sorted(names))):
            blanks = some.replace(",", "),(")
            run(f"INSERT INTO {ROWS} (name) VALUES ({blanks}) ON DUPLICATE KEY UPDATE name = name")
            rows = f"{self._by_name} WHERE name IN ({some}) AND version > 0 FOR UPDATE"
            for name, version, stamp in run(f"SELECT name, version, stamp FROM {rows}"):
                found[name.decode()] = version, stamp
        return found

    def _store(self, run: Run, saved: list[Saved], deleted: list[str]) -> None:
        literal = self._database.literal
        for names in _lists(map(literal, deleted)):
            run(f"DELETE {ROWS} FROM {self._by_name} WHERE name IN ({names})")
        for values in _lists(
            f"({literal(name)},{literal(queue) if queue else 'NULL'},{at},{version},{stamp},"
            f"{_long_text(note)},{_long_text(body)})"
            for name, queue, at, version, stamp, note, body in saved
        ):
            run(f"INSERT INTO {ROWS} ({SAVED}) VALUES {values} {_REPLACE}")

    def _update(self, run: Run, assignments: str, keys: list[str]) -> None:
        for names in _lists(map(self._text, keys)):
            run(f"UPDATE {self._by_name} SET {assignments} WHERE name IN ({names})")


def _long_text(text: str | None) -> str:
    """Base 64 is a third shorter than the hexadecimal of `Database.literal`."""
    return "NULL" if text is None else f"FROM_BASE64('{b64encode(text.encode()).decode()}')"


def _lists(items: Iterable[str]) -> Iterator[str]:
    """The items, joined by commas into lists that are short enough for one statement."""
    some: list[str] = []
    size = 0
    for item in items:
        some.append(item)
        size += len(item)
        if len(some) == _MOST_ITEMS or size > _MOST_BYTES:
            yield ",".join(some)
            some, size = [], 0
    if some:
        yield ",".join(some)


def _fields(run: Run, columns: str, query: str) -> list[Any]:
    return run(query.replace("SELECT * ", f"SELECT {columns} ", 1))


def _packed(run: Run, columns: str, query: str) -> list[list[str]]:
    """The fields as text. The driver reads each field in Python, so a row travels as one."""
    rows = _fields(run, f"concat_ws(x'00', {columns})", query)
    return [row.decode().split("\0") for (row,) in rows]
