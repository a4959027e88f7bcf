"""Listing and counting jobs."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from anytick._cluster.jobs import layout as jobs
from anytick._cluster.jobs.layout import CODE, EXTRA, JOB, ONCE, REPEATING, parts_of
from anytick._cluster.jobs.link import Link
from anytick._cluster.jobs.snapshot import STATES, StoredJob
from anytick._cluster.view import history, layout, reading
from anytick._cluster.view.values import JobCounts
from anytick._stores.rows import Count, Get, Keys, Place, Places, Row

MAX_COUNT = 100_000
_ACTIVE = (jobs.DECLARED, jobs.WAITING, jobs.RUNNING, jobs.PAUSED, jobs.FAILED)
_CURSOR = re.compile(r"@(\d{1,18}):(.+)", re.DOTALL)

type _Spot = tuple[int, str, str]
"""Where a row was seen: its time, key and queue."""


class Filter(NamedTuple):
    state: str | None = None
    handler: str | None = None
    label: str | None = None
    search: str | None = None
    repeating: bool | None = None

    @property
    def kinds(self) -> tuple[str, ...]:
        stored = {None: (ONCE, EXTRA, REPEATING), True: (REPEATING,), False: (ONCE, EXTRA)}
        has_code = self.handler is None and self.repeating is not False
        return (*stored[self.repeating], CODE) if has_code else stored[self.repeating]

    def has_key(self, key: str) -> bool:
        return not self.search or self.search.casefold() in key[len(JOB) :].casefold()

    def holds(self, job: StoredJob[Any]) -> bool:
        return self.state in (None, job.state) and (not self.label or self.label in job.labels)


async def snapshots(link: Link, rows: Sequence[Row]) -> list[StoredJob[Any]]:
    """With what the nodes have told of the code jobs among them."""
    found: list[StoredJob[Any]] = [StoredJob(link, row) for row in rows]
    if code := [job for job in found if parts_of(job._row.queue)[1] == CODE]:
        running = {run.job for run in await history.in_flight(link)}
        summaries = await link.ask(Get([layout.SUMMARY + job.name for job in code]))
        for job, summary in zip(code, summaries, strict=True):
            job._is_running = job.name in running
            job._next = summary.at if summary else None
    return found


async def page(link: Link, wanted: Filter, after: str | None, limit: int) -> list[StoredJob[Any]]:
    found: list[StoredJob[Any]] = []
    reader = Reader(link, wanted, after, limit)
    while len(found) < limit and not reader.is_done:
        found += filter(wanted.holds, await snapshots(link, await reader.next_rows()))
    return found[:limit]


class Reader:
    """Goes through the rows that may match, in a list's order, and scans each only once."""

    def __init__(self, link: Link, wanted: Filter, after: str | None, size: int) -> None:
        self.is_done = False
        self._link, self._wanted = link, wanted
        self._size = reading.PAGE if wanted.label or wanted.search else size
        cursor = _CURSOR.fullmatch(after or "")
        self._key = JOB + (cursor[2] if cursor else after) if after else None
        self._time = int(cursor[1]) if cursor else None
        self._places: dict[str, Place | None] | None = None  # in each unfinished queue
        self._scanned: list[_Spot] = []  # in order, and not yet given out

    async def next_rows(self) -> list[Row]:
        wanted = self._wanted
        if wanted.state is None and wanted.handler is None and wanted.repeating is None:
            rows = await self._link.ask(Keys(JOB, after=self._key, limit=self._size, bodies=False))
            self._key = rows[-1].key if rows else None
            spots = [(row.at, row.key, row.queue) for row in rows]
        else:
            spots = await self._by_time()
        self.is_done = len(spots) < self._size
        spots = [spot for spot in spots if wanted.has_key(spot[1])]
        # A look at the text spares fetching most of them.
        return await _read(self._link, spots, jobs.to_json(wanted.label) if wanted.label else "")

    async def _by_time(self) -> list[_Spot]:
        link, size, scanned = self._link, self._size, self._scanned
        if self._places is None:
            if self._key and self._time is None:
                [row] = await link.ask(Get([self._key]))
                self._time = row.at if row else 0
            start = (self._time or 0, self._key) if self._key else None
            self._places = dict.fromkeys(await _queues(link, self._wanted), start)
        # Only a queue that was read no further than this batch reaches can have more for it.
        reach = scanned[size - 1][:2] if len(scanned) >= size else None
        scans = [
            Places(queue, after=place, limit=size)
            for queue, place in self._places.items()
            if reach is None or place is None or place < reach
        ]
        if scans:
            await link.call(scans)
        for scan in scans:
            scanned += [(at, key, scan.queue) for at, key in scan.result]
            if len(scan.result) == size:
                self._places[scan.queue] = scan.result[-1]
            else:
                del self._places[scan.queue]
        scanned.sort()
        self._scanned = scanned[size:]
        return scanned[:size]


async def counts(link: Link, limit: int) -> JobCounts:
    queues = await reading.queues(link, _ACTIVE, (ONCE, EXTRA, REPEATING, CODE))
    await link.call(asked := [Count(queue, limit=limit) for queue in queues])
    repeating, one_offs = 0, defaultdict[str, dict[str, int]](dict)
    for count in asked:
        stage, kind, handler = parts_of(count.queue)
        if kind in (REPEATING, CODE):
            repeating += count.result
        else:
            state = STATES.get(stage, stage)
            one_offs[handler][state] = one_offs[handler].get(state, 0) + count.result
    return JobCounts(repeating, dict(sorted(one_offs.items())))


async def _queues(link: Link, wanted: Filter) -> list[str]:
    stages = [*_ACTIVE, *jobs.FINISHED]
    if wanted.state is not None:
        stages = [stage for stage in stages if STATES.get(stage, stage) == wanted.state]
    found = [*await reading.queues(link, stages, wanted.kinds)]
    if wanted.state == "running" and CODE in wanted.kinds:
        found += [layout.CODE_JOBS, layout.PAUSED_CODE_JOBS]
    return [queue for queue in found if wanted.handler in (None, parts_of(queue)[2])]


async def _read(link: Link, spots: list[_Spot], containing: str) -> list[Row]:
    """Read the rows. One that has moved since keeps its spot, which is its place in the list."""
    rows = await link.ask(Get([key for _, key, _ in spots], containing)) if spots else []
    return [
        row if (row.at, row.queue) == (at, queue) else row._replace(at=at, queue=queue)
        for (at, _, queue), row in zip(spots, rows, strict=True)
        if row
    ]
