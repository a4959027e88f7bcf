"""The one timer heap, and the task that sleeps until its top is due."""

import math
from collections import deque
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
        self._held: deque[tuple[float, int]] = deque()  # entries of locked jobs that are due
        self._hold_until = -math.inf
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

    def hold_locked(self, until: float) -> None:
        """Fire no locked job's tick before then. Others pass them."""
        self._hold_until = until
        if self._held and until < self._wake_at:
            self.wake()

    def has_due(self) -> bool:
        """Whether the next turn of the loop is going to fire ticks."""
        return self._delay(self.time()) <= 0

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
        heap, held, now = self._heap, self._held, self.sync()
        for _ in range(_PER_TURN):
            if held and now >= self._hold_until:
                entry = held.popleft()
            elif heap and heap[0][0] <= now:
                entry = heappop(heap)
            else:
                break
            job = self.jobs.get(entry[1])
            if job is None or job._entry is not entry:
                self._stale -= 1
            elif now < self._hold_until and job._options.lock is not None:
                held.append(entry)
            else:
                job._entry = None
                self._fire(job, now)

    def _fill(self, entries: list[tuple[float, int]]) -> None:
        heapify(entries)
        self._heap[:] = entries
        self._held.clear()
        self._stale = 0

    def _delay(self, now: float) -> float:
        due = self._heap[0][0] if self._heap else math.inf
        return (min(due, self._hold_until) if self._held else due) - now

    def _plan_sleep(self) -> float:
        now = self.time()
        delay = min(self._delay(now), self._clock.poll)
        if delay <= 0:
            return 0
        self._wake_at = now + delay
        return delay
