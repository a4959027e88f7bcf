"""What a node has still to add to the history. It is bounded, and adding to it never waits."""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator
from typing import Any

from anytick._base.clock import current_clock
from anytick._cluster.jobs import layout as jobs
from anytick._cluster.jobs.layout import SECOND, Entry, to_json
from anytick._cluster.jobs.link import Call, Link
from anytick._cluster.view import layout
from anytick._cluster.view.layout import HISTORY, RunEntry
from anytick._model.events import logger
from anytick._stores.rows import ANY, Put, Trim, Write

MAX_PENDING = 20_000
"""Records. Each thousand characters of a traceback count as one more."""
_PER_CALL = 1000
_LEAST_TRIMS, _RECORDS_PER_TRIM = 10, 50
_MINUTE = 60 * SECOND

type Fields = tuple[Any, ...]
"""A `RunEntry`, or a bare tuple of its fields but `stuck`, with only the time of its id.

A record is made as a run ends, and many are displaced before they are written, so it must be cheap.
"""
_JOB, _NODE, _OUTCOME, _ERROR = map(RunEntry._fields.index, ("job", "node", "outcome", "error"))


class Recorder:
    def __init__(self, link: Link, node: str, on_record: Callable[[bool], None]) -> None:
        self.added = self.dropped = 0
        self.store_is_down = False
        self.link, self._node = link, node
        self._on_record = on_record  # told whether it is urgent
        self._pending: dict[str, list[Fields]] = {}
        self._size = 0
        self._untrimmed = Counter[str]()
        self._counts = defaultdict[tuple[int, str], int](int)  # by minute and outcome
        self._counts_from = math.inf  # the first minute whose counts have changed
        self._last_stamp = 0
        self._quiet_until = -math.inf

    def stamp(self, now: int) -> int:
        """The store's time, `now`, but never the same one twice."""
        self._last_stamp = now if now > self._last_stamp else self._last_stamp + 1
        return self._last_stamp

    def add_run(self, run: Fields) -> None:
        """Record a run of a code job."""
        self._add(layout.job_history(run[_JOB]), run, self.link.now())

    def add_stored(
        self,
        entry: Entry,
        due: int,
        attempt: int,
        outcome: str,
        duration: float = 0.0,
        error: list[str] | None = None,
        reason: str | None = None,
    ) -> None:
        """Record a run of a stored job or, as attempt 0, a tick that it has skipped."""
        row, now, parent = entry.row, self.link.now(), entry.spec.get("of")
        name = parent if type(parent) is str else entry.name
        if parent is name or entry.kind == jobs.REPEATING:
            queue = layout.job_history(name)
        else:
            queue = layout.handler_history(entry.handler)
        started = now - round(duration * SECOND)
        if error and outcome == "lost":  # which may have been found long after
            started = min(row.fence, started)
        time = row.fence if attempt else self.stamp(now)
        run = (time, name, entry.handler, due, started, duration, attempt or 1, row.holder)
        self._add(queue, (*run, outcome, error, reason), now)

    def calls(self) -> Iterator[tuple[Call, dict[str, list[RunEntry]]]]:
        """The calls that write what is pending now, each with its runs for the jobs' summaries."""
        queues, trims = deque(self._pending), _LEAST_TRIMS + self._size // _RECORDS_PER_TRIM
        while queues or self._counts_from != math.inf:
            puts = {put.key: put for put in self._activity()}
            by_job: dict[str, list[RunEntry]] = {}
            while queues and len(puts) < _PER_CALL:
                runs = self._take(queue := queues.popleft())
                for run in runs:
                    put = layout.put_run(run, queue)
                    puts[put.key] = put
                if queue == layout.job_history(runs[0].job):
                    by_job[runs[0].job] = runs
            yield [Write([*puts.values()])], by_job
            if not queues:
                break
        # In a call of their own, or nodes that write at once would not see each other's rows.
        # After a burst of many jobs, the histories that have grown least are trimmed later.
        if grown := self._untrimmed.most_common(trims):
            for queue, _ in grown:
                del self._untrimmed[queue]
            yield [Trim(queue, keep=HISTORY, limit=n + 5 * HISTORY) for queue, n in grown], {}

    def _take(self, queue: str) -> list[RunEntry]:
        pending = self._pending.pop(queue)
        self._size -= sum(map(_size_of, pending))
        self._untrimmed[queue] += len(pending)
        return [*map(as_entry, pending)]

    def _add(self, queue: str, record: Fields, now: int) -> None:
        self.added += 1
        minute = now // _MINUTE
        self._counts[minute, record[_OUTCOME]] += 1
        if minute < self._counts_from:
            self._counts_from = minute
        if self._size >= MAX_PENDING:
            return self._drop()
        (pending := self._pending.setdefault(queue, [])).append(record)
        self._size += _size_of(record)
        if len(pending) > HISTORY:  # the store would not keep it either
            self._size -= _size_of(pending.pop(0))
            if self.store_is_down:
                self._drop()
        self._on_record(self._size > MAX_PENDING // 4)

    def _drop(self) -> None:
        self.dropped += 1
        if (time := current_clock().monotonic()) >= self._quiet_until:
            self._quiet_until = time + 60
            logger.warning(
                "the store is not taking the history of runs; %d dropped so far", self.dropped
            )

    def _activity(self) -> list[Put]:
        """One row for each hour, which only this node writes, with the counts of each minute."""
        if self._counts_from == math.inf:
            return []
        first, self._counts_from = int(self._counts_from) // 60, math.inf
        hours = defaultdict[int, dict[int, dict[str, int]]](dict)
        for (minute, outcome), count in [*self._counts.items()]:
            if minute // 60 >= first:
                hours[minute // 60].setdefault(minute % 60, {})[outcome] = count
            elif minute // 60 < first - 1:
                del self._counts[minute, outcome]
        return [
            Put(f"activity:{hour}:{self._node}", ANY, layout.ACTIVITY, hour * layout.HOUR, body)
            for hour, body in ((hour, to_json(minutes)) for hour, minutes in hours.items())
        ]


def as_entry(fields: Fields) -> RunEntry:
    if isinstance(fields, RunEntry):
        return fields
    run_id = layout.run_id(fields[0], fields[_JOB], fields[_NODE])
    return tuple.__new__(RunEntry, (run_id, *fields[1:], False))  # twice as quick as RunEntry(...)


def _size_of(record: Fields) -> int:
    error = record[_ERROR]
    return 1 + len(error[2]) // 1000 if error else 1
