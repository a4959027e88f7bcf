"""Rows in a SQLite file.

Rows go in and out as one JSON text. Python lets go of the GIL for each row that it steps through,
and beside a busy event loop it could wait 5 ms to get it back each time.
"""

import os
import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urlsplit

from sqlalchemy import event
from sqlalchemy.schema import CreateIndex, CreateTable

from anytick._base.errors import LockStoreError
from anytick._stores.engines import Database
from anytick._stores.rows.operations import Operation, Row
from anytick._stores.rows.sql.base import Run, by_key, savepoint
from anytick._stores.rows.sql.stepwise import (
    SAVED,
    Saved,
    StepwiseBackend,
    changes_rows,
    check_time,
)
from anytick._stores.rows.sql.table import ROWS, TABLE
from anytick._stores.rows.store import Answer
from anytick._stores.rows.text import decode, to_json

_NAMED = "name IN (SELECT value FROM json_each(?))"
_LOCK = f"SELECT json_group_object(name, json_array(version, stamp)) FROM {ROWS} WHERE {_NAMED}"
_SAVE = f"""
    INSERT INTO {ROWS} ({SAVED})
    SELECT {", ".join(f"json_extract(value, '$[{index}]')" for index in range(7))}
    FROM json_each(?) WHERE true
    ON CONFLICT (name) DO UPDATE SET
        queue = excluded.queue, at = excluded.at, version = excluded.version,
        stamp = excluded.stamp, note = coalesce(excluded.note, note),
        body = coalesce(excluded.body, body)"""
_NO_CHANGE = f"DELETE FROM {ROWS} WHERE 0"


class SqliteBackend(StepwiseBackend):
    has_timeouts = True

    def __init__(self, database: Database, namespace: str, create_table: bool) -> None:
        super().__init__(database, namespace, create_table)
        url = database.engine.url
        path = url.database or ""
        self._path = os.path.abspath(unquote(urlsplit(path).path) if "uri" in url.query else path)
        # Threads queue here: SQLite's own way to wait for a writer is to sleep and try again.
        # Writers and readers each have a lock, and a forked child has its own.
        self._turns = defaultdict[tuple[int, bool], threading.Lock](threading.Lock)
        if database.owned:
            event.listen(database.engine, "connect", _sync_each_commit)

    def prepare(self) -> None:
        if not (self._create_table or os.path.exists(self._path)):  # connecting would create it
            raise LockStoreError(f"the file {self._path} does not exist; check the URL")
        super().prepare()

    def apply(self, operations: Sequence[Operation[Any]], deadline: float) -> Answer:
        writes = changes_rows(operations)
        turn = self._turns[os.getpid(), writes]
        if not turn.acquire(timeout=max(0, deadline - time.monotonic())):
            raise TimeoutError("the database is locked")
        try:
            with self._database.transaction() if writes else self._database.connect() as connection:
                answer = self._answer(_runner(connection), operations)
                check_time(deadline)
            return answer
        finally:
            turn.release()

    def apply_within(self, connection: Any, operations: Sequence[Operation[Any]]) -> Answer:
        run = self._join(connection)
        # The caller may hold the write lock, so no other connection could create the table.
        if not run(f"SELECT 1 FROM sqlite_master WHERE name = '{ROWS}'"):
            if not self._create_table:
                raise LockStoreError(f"the table {ROWS} does not exist; see the manual's DDL")
            with savepoint(run):
                engine = self._database.engine
                run(str(CreateTable(TABLE, if_not_exists=True).compile(engine)))
                for index in TABLE.indexes:
                    run(str(CreateIndex(index, if_not_exists=True).compile(engine)))
        if not changes_rows(operations):
            return self._answer(run, operations)
        run(_NO_CHANGE)  # Python's driver begins the caller's transaction only at a change
        with savepoint(run):
            run(_NO_CHANGE)  # takes the write lock, in autocommit mode too
            return self._answer(run, operations)

    def _answer(self, run: Run, operations: Sequence[Operation[Any]]) -> Answer:
        now = time.time_ns() // 1000  # SQLite reads the same clock, but only in milliseconds
        return now, self._carry_out(run, operations, now)

    def _identity(self, run: Run) -> str:
        return str(run("PRAGMA database_list")[0][2])

    def _is_own(self, run: Run) -> bool:
        """Told by the path: the caller's lock could keep a connection of the store's waiting."""
        with suppress(OSError):
            return os.path.samefile(self._identity(run), self._path)
        return False

    def _select(self, run: Run, columns: str, query: str, *parameters: str) -> list[Any]:
        statement = f"SELECT json_group_array(json_array({columns})) FROM ({query})"
        return list(decode(run(statement, *parameters)[0][0]))

    def _get(self, run: Run, keys: Sequence[str], locked: bool = False) -> list[Row | None]:
        # The driver caches statements, so a long list must not be a part of one.
        query, names = f"SELECT * FROM {ROWS} WHERE {_NAMED}", self._names(keys)
        return by_key(keys, self._select(run, self._columns(), query, names))

    def _lock(self, run: Run, names: list[str]) -> dict[str, Sequence[int]]:
        return dict(decode(run(_LOCK, to_json(names))[0][0]))

    def _store(self, run: Run, saved: list[Saved], deleted: list[str]) -> None:
        if deleted:
            run(f"DELETE FROM {ROWS} WHERE {_NAMED}", to_json(deleted))
        if saved:
            run(_SAVE, to_json(saved))

    def _update(self, run: Run, assignments: str, keys: list[str]) -> None:
        run(f"UPDATE {ROWS} SET {assignments} WHERE {_NAMED}", self._names(keys))

    def _names(self, keys: Sequence[str]) -> str:
        return to_json([self._prefix + key for key in keys])


def _sync_each_commit(connection: Any, _: object) -> None:
    """Some builds default to NORMAL, under which a power cut can undo the last commits."""
    connection.execute("PRAGMA synchronous = FULL")


def _runner(connection: Any) -> Run:
    execute = connection.connection.driver_connection.execute
    return lambda statement, *parameters: execute(statement, parameters).fetchall()
