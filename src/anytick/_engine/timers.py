"""The one timer heap, and the task that sleeps until its top is due."""

import math
from collections.abc import Callable
from heapq import heapify, heappop, heappush

import anyio

from anytick._base.clock import Timeline, current_clock
from anytick._base.loops import loop_clock
from anytick._model.job import Job

_PER_TURN = 24
"""Ticks per turn of the loop, so that a burst leaves room for the application's tasks."""


class Timers:
    """Entries are `(deadline, job id)`, so a stale one keeps nothing alive.

    An entry counts only while it is its job's `_entry`.
    """

    def __init__(self, fire: Callable[[Job, float], None]) -> None:
        self.jobs: dict[int, Job] = {}
        """The active jobs, oldest first."""
        self.time = loop_clock()
        self.loop = Timeline()
        self.wall = Timeline()
        self._clock = current_clock()
        self._fire = fire
        self._heap: list[tuple[float, int]] = []
        self._stale = 0
        self._nap = anyio.CancelScope()
        self._wake_at = -math.inf  # while the task is awake
        self.sync()

    def sync(self) -> float:
        """Catch up with the wall clock, and return the loop's time."""
        before, reading, after = self.time(), self._clock.wall(), self.time()
        if self.wall.observe(reading, before, after):
            self.rebuild()
        self.loop.to_epoch = self.wall.offset
        return before  # on a coarse clock such as uvloop's, `after` can be ahead of the reading

    def push(self, job: Job, deadline: float) -> None:
        if job._entry is not None:
            self.remove(job)
        job._entry = entry = (deadline, job.id)
        heappush(self._heap, entry)
        if deadline < self._wake_at:
            self.wake()

    def remove(self, job: Job) -> None:
        job._entry = None
        self._stale += 1
        if self._stale > 64 + len(self.jobs):
            self._fill([entry for job in self.jobs.values() if (entry := job._entry)])

    def rebuild(self) -> None:
        """Work every deadline out again, after a timeline has jumped."""
        entries = []
        for job in self.jobs.values():
            if job._entry is not None and job._due is not None:
                job._entry = (job._cadence.deadline(job._due), job.id)
                entries.append(job._entry)
        self._fill(entries)
        self.wake()

    def wake(self) -> None:
        if self._wake_at != -math.inf:
            self._wake_at = -math.inf
            self._nap.cancel()

    async def run(self, turn: Callable[[], None]) -> None:
        """Whenever a tick may be due, call `turn`, which is to call `fire_due`."""
        with self._clock.watch(self.wake):
            while True:
                # One scope serves many sleeps: a plain sleep is the cheapest way to wake.
                with anyio.CancelScope() as self._nap:
                    while True:
                        self._wake_at = -math.inf
                        turn()
                        await anyio.sleep(self._plan_sleep())

    def fire_due(self) -> None:
        heap, now = self._heap, self.sync()
        for _ in range(_PER_TURN):
            if not heap or heap[0][0] > now:
                break
            entry = heappop(heap)
            job = self.jobs.get(entry[1])
            if job is None or job._entry is not entry:
                self._stale -= 1
            else:
                job._entry = None
                self._fire(job, now)

    def _fill(self, entries: list[tuple[float, int]]) -> None:
        heapify(entries)
        self._heap[:] = entries
        self._stale = 0

    def _plan_sleep(self) -> float:
        heap, now = self._heap, self.time()
        delay = min(heap[0][0] - now if heap else math.inf, self._clock.poll)
        if delay <= 0:
            return 0
        self._wake_at = now + delay
        return delay
