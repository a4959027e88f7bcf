"""The ledgers of a scheduler's locked jobs, and the task that has them look at the store."""

import math
from collections import defaultdict, deque
from heapq import heappop, heappush

import anyio

from anytick._base.clock import current_clock
from anytick._cluster.locks.store import owners
from anytick._cluster.ticks.client import StoreClient
from anytick._cluster.ticks.ledger import Ledger
from anytick._engine.engine import Engine
from anytick._model.job import Job


class Ledgers:
    def __init__(self, engine: Engine, client: StoreClient) -> None:
        self.by_name: dict[str, Ledger] = {}
        self._closing: deque[Ledger] = deque()
        self._engine = engine
        self._client = client
        self._waiting = defaultdict[float, list[Ledger]](list)  # by when each is to be woken
        self._times: list[float] = []  # the same times, as a heap
        self._nap = anyio.CancelScope()
        client.on_wrong_clock = self._start_again
        engine.jobs.on_retire.append(self._retired)

    def open(self, job: Job) -> Ledger:
        self.close(job)
        ledger = self.by_name[job.name] = Ledger(job, self._engine, self._client, self._wake)
        return ledger

    def close(self, job: Job, *, for_all: bool = True) -> None:
        """The job of this name is cancelled, or has another schedule."""
        if ledger := self.by_name.pop(job.name, None):
            ledger.close(for_all=for_all)
            self._closing.append(ledger)
            while self._closing and not self._closing[0].news:
                self._closing.popleft()

    async def run(self, until: anyio.CancelScope) -> None:
        try:
            with until:
                while True:
                    first = self._times[0] if self._times else math.inf
                    with anyio.CancelScope(deadline=first) as self._nap:
                        await anyio.sleep_forever()
                    self._look()
        finally:
            self._leave_news()

    def _look(self) -> None:
        now = self._engine.time()
        while self._times and self._times[0] <= now:
            for ledger in self._waiting.pop(heappop(self._times)):
                if ledger.look_at <= now and not self._engine.closed:
                    ledger.look()
                if ledger.is_settled and self.by_name.get(ledger.job.name) is ledger:
                    del self.by_name[ledger.job.name]

    def _wake(self, ledger: Ledger, when: float) -> None:
        if when not in self._waiting:
            heappush(self._times, when)
            self._nap.deadline = self._times[0]
        self._waiting[when].append(ledger)

    def _retired(self, job: Job) -> None:
        if (ledger := self.by_name.get(job.name)) and ledger.job is job:
            ledger.watch()

    def _start_again(self, from_now: bool) -> None:
        for ledger in [*self.by_name.values()]:
            ledger.start_again(from_now=from_now)

    def _leave_news(self) -> None:
        """The provider sends what is still owed when it is left."""
        tokens, expiry = owners(), current_clock().monotonic() + 60
        for ledger in (*self._closing, *self.by_name.values()):
            if ledger.news:
                step = ledger.step(next(tokens))
                self._client.store._owed[step.owner] = (step, expiry)
