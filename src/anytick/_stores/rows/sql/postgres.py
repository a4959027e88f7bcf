"""Rows in PostgreSQL. A call is one message, which the server runs as one transaction.

So it costs one round trip, and holds no lock while it waits for this node.
"""

import hashlib
import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from anytick._base.errors import LockStoreError
from anytick._stores.engines import Database, execute
from anytick._stores.rows.backend import ServerClock, after_all
from anytick._stores.rows.operations import (
    ABSENT,
    ANY,
    END,
    Operation,
    Place,
    Put,
    Queues,
    Row,
    Take,
    Taken,
    Trim,
    Write,
    Written,
)
from anytick._stores.rows.sql import postgres_statements as statements
from anytick._stores.rows.sql.base import Run, SqlBackend, as_rows, read_result, savepoint, steps
from anytick._stores.rows.sql.floors import FRONT, Floors, Search
from anytick._stores.rows.sql.postgres_statements import TIME, Query
from anytick._stores.rows.sql.table import ROWS
from anytick._stores.rows.store import Answer
from anytick._stores.rows.text import decode, to_json

_NOT_PREPARED = "26000"
_NO_TRANSACTION = "25P01"
_RACES = ("23505", "40P01", _NOT_PREPARED)  # also a key that was inserted meanwhile; a deadlock
_TRIES = 5

Step = list[Write] | Operation[Any]


class PostgresBackend(SqlBackend):
    has_timeouts = False
    _find = "strpos"

    def __init__(self, database: Database, namespace: str, create_table: bool) -> None:
        super().__init__(database, namespace, create_table)
        self._clock = ServerClock()
        self._floors = Floors()
        self._pooled = False

    def prepare(self) -> None:
        now, encoding = self._database.query(f"SELECT {TIME}, getdatabaseencoding()::text")[0]
        if encoding not in ("UTF8", "SQL_ASCII"):  # one odd character would fail a shared call
            raise LockStoreError(
                f"the database at {self._database} has the encoding {encoding}, which cannot "
                "hold every text; use a database that was created with ENCODING 'UTF8'"
            )
        self._clock.saw(now)
        super().prepare()

    def apply(self, operations: Sequence[Operation[Any]], deadline: float) -> Answer:
        todo = steps(operations)
        floors: dict[Search, dict[str, Place]] = {}
        stamp = next((each.stamp for each in operations if isinstance(each, Take)), "NULL")
        preparations: dict[str, str] = {}

        def call(statement: str, *arguments: object) -> str:
            name, preparation = _preparation(statement)
            preparations[name] = preparation
            return f"EXECUTE {name}({','.join(map(str, arguments))})"

        message = [call(statements.BEGIN, self._clock.at(deadline), stamp)]
        answers = [f"{TIME}::text"]
        for index, step in enumerate(todo):
            # Drivers give one result for a message, so answers wait in settings until its end.
            query, arguments = self._query(step, floors)
            setting = f"'anytick.answer{index}'"
            answers.append(f"current_setting({setting})")
            if arguments:
                message.append(call(_keep(query, f"${len(arguments) + 1}"), *arguments, setting))
            else:
                message.append(_keep(query, setting))
        message.append(f"SELECT array_to_string(ARRAY[{','.join(answers)}], ',')")
        text = _despite_races(lambda: self._send(";".join(message), preparations))[0][0]
        now, *found = decode(f"[{text}]")
        self._clock.saw(now)
        return now, self._results(todo, found, now, floors)

    def apply_within(self, connection: Any, operations: Sequence[Operation[Any]]) -> Answer | None:
        run, todo = self._join(connection), steps(operations)

        def ask(step: Step) -> Any:
            (start, value, rest), arguments = self._query(step, {})
            statement = f"{start} SELECT {TIME}, ({value})::text {rest}"
            if arguments:
                statement = re.sub(r"\$(\d)", lambda n: arguments[int(n[1]) - 1], statement)
            return run(statement)[0]

        def attempt() -> list[Any]:
            with savepoint(run):
                return [*map(ask, todo)]

        try:
            found = _despite_races(attempt)
        except Exception as error:
            if _state(error) == _NO_TRANSACTION:
                return None
            raise
        now = (found or run(f"SELECT {TIME}"))[0][0]
        return now, self._results(todo, [decode(text) for _, text in found], now, {})

    def _send(self, message: str, preparations: dict[str, str]) -> list[Any]:
        """Behind a pooler any session may get the message, so each one is asked what it lacks."""
        with self._database.connect() as connection:
            known = connection.info.setdefault("anytick prepared", set())
            needed = [
                text for name, text in preparations.items() if self._pooled or name not in known
            ]
            start = f"DO $do$ BEGIN {''.join(needed)} END $do$;" if needed else ""
            try:
                rows = execute(connection, self._database.limits + start + message)
            except Exception as error:
                self._pooled |= _state(error) == _NOT_PREPARED
                raise
            known.update(preparations)
            return rows

    def _identity(self, run: Run) -> object:
        return run(f"""
            SELECT concat_ws(' ', extract(epoch FROM pg_postmaster_start_time()),
                current_database(), to_regclass('{ROWS}')::oid)""")[0][0]

    def _query(self, step: Step, floors: dict[Search, dict[str, Place]]) -> tuple[Query, list[str]]:
        """A step's query and its arguments. Notes in `floors` where a search begins."""
        literal = self._database.literal
        if isinstance(step, list):
            changes = [change for write in step for change in write.changes]
            self._floors.lower(changes)
            expected = [change.expect for change in changes if isinstance(change, Put)]
            query = statements.write(
                self._columns(),
                inserts=ABSENT in expected or ANY in expected,
                updates=expected.count(ABSENT) < len(expected),
                deletes=len(expected) < len(changes),
                together=any(write.together for write in step),
            )
            data = to_json([(w.stamp, bool(w.together), [*w.changes]) for w in step])
            return query, [self._text(""), literal(data)]
        if isinstance(step, Take):
            floors[step] = self._floors.get(step)
            at, key = floors[step].get(step.queue, FRONT)
            return statements.take(self._columns(), step.repeated), [
                *map(self._text, (step.queue, step.into)),
                *map(str, (min(step.limit, END), step.lease)),
                *(literal(step.holder), str(step.stamp), str(at), self._text(key)),
            ]
        if isinstance(step, Queues):
            floors[step], prefix = self._floors.get(step), self._prefix
            known = sorted((prefix + q, at, prefix + key) for q, (at, key) in floors[step].items())
            # The other queues lie between these. No text holds NUL, so the next one ends in U+0001.
            lows = [prefix + step.prefix, *(queue + "\1" for queue, _, _ in known)]
            highs = [*(queue for queue, _, _ in known), after_all(prefix + step.prefix)]
            ranges = [*zip(lows, highs, strict=True)]
            return statements.queues(), [literal(to_json(ranges)), literal(to_json(known))]
        if isinstance(step, Trim):
            surplus = f"ARRAY(SELECT ctid FROM ({self._surplus(step, 'ctid, name')}) surplus)"
            free = f"SELECT ctid FROM {ROWS} WHERE ctid = ANY({surplus}) FOR UPDATE SKIP LOCKED"
            gone = f"DELETE FROM {ROWS} WHERE ctid = ANY(ARRAY({free})) RETURNING 1"
            return Query(f"WITH gone AS ({gone})", "count(*)", "FROM gone"), []
        columns, source = self._source(step)
        return Query("", statements.json_rows(columns), f"FROM ({source}) found"), []

    def _results(
        self, todo: list[Step], answers: list[Any], now: int, floors: dict[Search, dict[str, Place]]
    ) -> list[Any]:
        results: list[Any] = []
        for step, answer in zip(todo, answers, strict=True):
            if isinstance(step, list):
                results += _written(step, answer[0] or [], answer[1] or [])
            elif isinstance(step, Take):
                found, later, timed = answer
                self._firsts(step, timed, now, from_front=not floors[step])
                results.append(_taken(step, as_rows(found), later))
            elif isinstance(step, Queues):
                firsts = self._firsts(step, answer, now, from_front=not floors[step])
                results.append({queue: firsts[queue][0] for queue in sorted(firsts)})
            else:
                results.append(answer if isinstance(step, Trim) else read_result(step, answer))
        return results

    def _firsts(self, search: Search, timed: Any, now: int, from_front: bool) -> dict[str, Place]:
        """The place of each queue's first row, which the floors also learn."""
        (began, found, ended), size = timed, len(self._prefix)
        firsts = {queue[size:]: (at, name[size:]) for queue, at, name in found}
        self._floors.saw(search, firsts, now, ended - began if from_front else None)
        return firsts


def _keep(query: Query, setting: str) -> str:
    start, value, rest = query
    return f"{start} SELECT set_config({setting}, ({value})::text, true) IS NULL {rest}"


@cache
def _preparation(statement: str) -> tuple[str, str]:
    """A name for the statement, and PL/pgSQL that prepares it unless the session has it."""
    name = "anytick_" + hashlib.sha256(statement.encode()).hexdigest()[:16]
    has_it = f"EXISTS (SELECT FROM pg_prepared_statements WHERE name = '{name}')"
    prepare = f"PREPARE {name} AS {' '.join(statement.split())}"
    return name, f"IF NOT {has_it} THEN EXECUTE $it${prepare}$it$; END IF;"


def _written(writes: list[Write], versions: list[int], conflicts: list[Any]) -> list[Written]:
    results, start = [], 0
    for write in writes:
        results.append(Written(versions[start : (start := start + len(write.changes))], {}))
    for number, key, fields in conflicts:
        results[number - 1].conflicts[key] = None if fields[1] is None else Row(*fields)
    return results


def _taken(take: Take, rows: list[Row], later: int | None) -> Taken:
    rows.sort(key=lambda row: (row.due, row.key))
    if take.into == take.queue and take.lease and 0 < len(rows) < take.limit:
        # A statement does not see its own changes.
        later = rows[0].at if later is None else min(later, rows[0].at)
    return Taken(rows, later)


def _despite_races(attempt: Callable[[], list[Any]]) -> list[Any]:
    """The loser of a race has changed nothing, and sees the winner's rows when it tries again."""
    for _ in range(_TRIES - 1):
        try:
            return attempt()
        except Exception as error:
            if _state(error) not in _RACES:
                raise
    return attempt()


def _state(error: Exception) -> str | None:
    """The server's code for an error, which SQLAlchemy or Django may have wrapped."""
    causes = (error, getattr(error, "orig", None), error.__cause__)
    codes = (getattr(cause, name, None) for cause in causes for name in ("sqlstate", "pgcode"))
    return next(filter(None, codes), None)
