"""SQLite and MySQL: in a transaction, lock and read the rows, decide here, and write them."""

import time
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

from anytick._stores.rows.operations import (
    ABSENT,
    ANY,
    Get,
    Operation,
    Put,
    Row,
    Take,
    Taken,
    Trim,
    Write,
    Written,
)
from anytick._stores.rows.sql.base import Run, SqlBackend, as_rows, first, read_result, steps

Saved = tuple[str, str | None, int, int, int, str | None, str | None]
"""A row's name, queue, at, version, stamp, note and body. `None` keeps a note or a body."""
SAVED = "name, queue, at, version, stamp, note, body"
_NO_ROW = (ABSENT, 0)


class StepwiseBackend(SqlBackend):
    _skip_locked = ""
    _leaves_blanks = False
    """Whether `_lock` inserts the missing rows, which must be deleted if they are not wanted."""

    @abstractmethod
    def _get(self, run: Run, keys: Sequence[str], locked: bool = False) -> list[Row | None]:
        """Read rows. Those that are `locked` are read as they are now, not from a snapshot."""

    @abstractmethod
    def _select(self, run: Run, columns: str, query: str) -> list[Any]:
        """These columns of a query that begins `SELECT *`, or that names them itself."""

    @abstractmethod
    def _lock(self, run: Run, names: list[str]) -> dict[str, Sequence[int]]:
        """Lock the rows, missing ones too, and give the version and stamp of each that exists."""

    @abstractmethod
    def _store(self, run: Run, saved: list[Saved], deleted: list[str]) -> None: ...

    @abstractmethod
    def _update(self, run: Run, assignments: str, keys: list[str]) -> None: ...

    def _carry_out(self, run: Run, operations: Sequence[Operation[Any]], now: int) -> list[Any]:
        results: list[Any] = []
        for step in steps(operations):
            if isinstance(step, list):
                results += self._write(run, step, now)
            elif isinstance(step, Take):
                results.append(self._take(run, step, now))
            elif isinstance(step, Trim):
                results.append(self._trim(run, step))
            else:
                results.append(self._read(run, step))
        return results

    def _read(self, run: Run, read: Operation[Any]) -> object:
        if isinstance(read, Get) and not read.containing:
            return self._get(run, read.keys)
        return read_result(read, self._select(run, *self._source(read)))

    def _write(self, run: Run, writes: list[Write], now: int) -> list[Written]:
        prefix = self._prefix
        names = [prefix + change.key for write in writes for change in write.changes]
        found = self._lock(run, names)
        saved: list[Saved] = []
        deleted: list[str] = []
        results = [self._decide(write, found, now, saved, deleted) for write in writes]
        if self._leaves_blanks:
            deleted += {*names}.difference(found, (row[0] for row in saved))
        saved.sort()  # rows that are due together are taken in this order, so keep them close
        self._store(run, saved, deleted)
        if refused := [key for result in results for key in result.conflicts]:
            rows = dict(zip(refused, self._get(run, refused, locked=True), strict=True))
            for result in results:
                result.conflicts.update({key: rows[key] for key in result.conflicts})
        return results

    def _decide(
        self,
        write: Write,
        found: dict[str, Sequence[int]],
        now: int,
        saved: list[Saved],
        deleted: list[str],
    ) -> Written:
        """Add what `write` changes to `saved` and `deleted`. The conflicts lack their rows."""
        prefix, stamp, sizes = self._prefix, write.stamp, (len(saved), len(deleted))
        versions, made = [], {}
        conflicts: dict[str, Row | None] = {}
        for change in write.changes:
            name, new = prefix + change.key, 0
            version, mark = found.get(name, _NO_ROW)
            if mark == stamp:
                new = made[change.key] = version
            elif not (version or isinstance(change, Put)):
                pass
            elif change.expect != version and change.expect != ANY:
                conflicts[change.key] = None
            elif isinstance(change, Put):
                _, _, queue, at, body, note, from_now = change
                new, at = now if version < now else version + 1, at + now if from_now else at
                saved.append((name, prefix + queue if queue else None, at, new, stamp, note, body))
            else:
                deleted.append(name)
            versions.append(new)
        if write.together and (conflicts or made):
            del saved[sizes[0] :], deleted[sizes[1] :]
            versions = [made.get(change.key, 0) for change in write.changes]
        return Written(versions, conflicts)

    def _take(self, run: Run, take: Take, now: int) -> Taken:
        rows, columns, queue = [], self._columns(), self._in(take.queue)
        if take.repeated:
            query = f"SELECT * {self._in(take.into)} AND stamp = {take.stamp} ORDER BY due, name"
            rows = as_rows(self._select(run, columns, query))
        if not rows:
            query = f"SELECT * {queue} AND at <= {now} {first(take.limit)}{self._skip_locked}"
            into, at, holder, make = take.into, now + take.lease, take.holder, tuple.__new__
            for key, old, _, due, body, note, _, _, _ in self._select(run, columns, query):
                new = now if old < now else old + 1
                rows.append(make(Row, (key, new, into, at, body, note, holder, due, new)))
            if rows:
                # MySQL assigns from left to right, and sees what it has assigned.
                version = f"CASE WHEN version < {now} THEN {now} ELSE version + 1 END"
                assignments = f"""
                    due = at, fence = {version}, version = {version}, at = {at},
                    queue = {self._text(into)}, holder = {self._database.literal(holder)},
                    stamp = {take.stamp}"""
                self._update(run, assignments, [row.key for row in rows])
        later = len(rows) < take.limit and run(f"SELECT at {queue} AND at > {now} {first(1)}")
        return Taken(rows, later[0][0] if later else None)

    def _trim(self, run: Run, trim: Trim) -> int:
        seen = dict(self._select(run, "name, version", self._surplus(trim, "name, version")))
        found = self._lock(run, [*seen])
        deleted = [name for name, (version, _) in found.items() if version == seen[name]]
        blanks = [*seen.keys() - found.keys()] if self._leaves_blanks else []
        self._store(run, [], deleted + blanks)
        return len(deleted)


def changes_rows(operations: Sequence[Operation[Any]]) -> bool:
    """Whether the call needs a transaction. Operations that read come last."""
    return bool(operations) and isinstance(operations[0], Write | Take | Trim)


def check_time(deadline: float) -> None:
    """Nobody would run the rows that are taken after the caller has given up."""
    if time.monotonic() > deadline:
        raise TimeoutError("the call took too long, and was rolled back")
