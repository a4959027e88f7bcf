"""A scheduler's line to its lock store: batches, the store's clock, and renewals."""

import math
import secrets
from collections.abc import Callable
from functools import partial

import anyio

from anytick._base.clock import Timeline, current_clock
from anytick._base.loops import threadsafe
from anytick._cluster.batching import Batch, Batcher
from anytick._cluster.locks.rule import FAR_AHEAD, SECOND, Reply, Step
from anytick._cluster.locks.store import BATCH, Lease, LockStore, poll_delay
from anytick._cluster.ticks.pace import Pace
from anytick._engine.timers import Timers

_STEADY_AFTER = 5

OnReply = Callable[[Reply | None, float], None]


class StoreClient:
    def __init__(self, store: LockStore, timers: Timers) -> None:
        self.store = store
        self.timeline = Timeline(timers.wall.offset + (store._lead or 0.0))
        self.has_answered = store._lead is not None
        self.node = secrets.randbits(31) + 1
        """What journals know this node by."""
        self.on_wrong_clock: Callable[[bool], None] = lambda from_now: None
        self.pace = Pace(timers)
        self._steady_from = -math.inf
        self._timers = timers
        self._clock = current_clock()
        self._batcher = Batcher(self._send, BATCH)
        self._wake = anyio.Event()
        self._after_recovery: list[Callable[[], None]] = []
        self._held: dict[Lease, anyio.CancelScope] = {}
        self._renew_at: dict[Lease, float] = {}
        self._next_renewal = math.inf
        self._next_probe = -math.inf
        self._failures = 0

    @property
    def is_steady(self) -> bool:
        """Whether live nodes have had time to renew their leases, since any trouble."""
        return not self.store._settling and self._timers.time() >= self._steady_from

    def post(
        self, step: Step, on_reply: OnReply | None = None, *, ahead: bool = False
    ) -> tuple[Batch[Step, Reply], int]:
        """Queue a step. One for a lease that is held goes `ahead` of any backlog of claims."""
        batch, index = self._batcher.post(step, ahead=ahead)
        if on_reply is not None:
            batch.callbacks[index] = on_reply
        if not index:
            self._wake.set()
        if step.take_by:
            self.pace.asked()
        return batch, index

    def after_recovery(self, callback: Callable[[], None]) -> None:
        self._after_recovery.append(callback)

    def probe(self) -> None:
        """Make a call now, which reads the store's clock and carries any owed releases."""
        self._next_probe = -math.inf
        self._wake.set()

    def end_of(self, lease: Lease) -> float:
        """When a run that holds `lease` must be cancelled."""
        return lease._expiry - min(self.store._margin, lease._ttl / 10)

    def guard(self, lease: Lease, scope: anyio.CancelScope, renew: bool) -> None:
        """Have `scope` end with the lease."""
        self._held[lease] = scope
        scope.deadline = self.end_of(lease)
        if renew:
            self._plan_renewal(lease, lease._expiry - lease._ttl * 2 / 3)

    def let_go(self, lease: Lease) -> None:
        self._held.pop(lease, None)
        self._renew_at.pop(lease, None)

    async def run(self, until: anyio.CancelScope) -> None:
        on_loss = threadsafe(self._cancel_all)
        self.store._on_loss.add(on_loss)
        try:
            with until, self._clock.watch(self.probe):
                while True:
                    await self._turn()
        finally:
            self.store._on_loss.discard(on_loss)

    async def _turn(self) -> None:
        now, queue = self._timers.time(), self._batcher.queue
        if now >= self._next_renewal:
            self._renew(now)
        if not queue and now >= self._next_probe:
            self.post(Step(""))
        if queue:
            await self.pace.fill()
            await self._batcher.send_next()
            return
        self._wake = anyio.Event()
        with anyio.move_on_at(min(self._next_probe, self._next_renewal)):
            await self._wake.wait()

    async def _send(self, steps: list[Step]) -> list[Reply]:
        sent, self._next_probe = self._timers.time(), math.inf
        had_answered, offset = self.has_answered, self.timeline.offset
        self._failures += 1
        replies: list[Reply] = []
        try:
            replies = await self.store._send(steps)
            if self._failures > 1:
                self._steady_from = self._timers.time() + _STEADY_AFTER
            self._failures, self.has_answered = 0, True
        finally:
            now, hurry = self._timers.time(), self.store._owed or self._failures
            pause = poll_delay(self._failures + 1) if hurry else self._clock.poll
            self._next_probe = min(self._next_probe, now + pause)
            self.pace.answered(steps, replies, sent)
        if self.timeline.observe(replies[-1].now / SECOND, sent, now):
            self._timers.rebuild()
        step = self.timeline.offset - offset
        # Until the first answer, the node's own clock has stood in for the store's.
        if step < -FAR_AHEAD / SECOND or (abs(step) > 1 and not had_answered):
            self.on_wrong_clock(had_answered)
        callbacks, self._after_recovery = self._after_recovery, []
        for callback in callbacks:
            callback()
        return replies

    def _plan_renewal(self, lease: Lease, when: float) -> None:
        self._renew_at[lease] = when
        if when < self._next_renewal:
            self._next_renewal = when
            self._wake.set()

    def _renew(self, now: float) -> None:
        # Those that are nearly due come along, so that renewals fall into step.
        for lease in [x for x, when in self._renew_at.items() if when <= now + x._ttl / 12]:
            del self._renew_at[lease]
            self.post(lease._extension(), partial(self._renewed, lease), ahead=True)
        self._next_renewal = min(self._renew_at.values(), default=math.inf)

    def _renewed(self, lease: Lease, reply: Reply | None, sent: float) -> None:
        if (scope := self._held.get(lease)) is None:
            return
        if reply is None:
            pause = min(poll_delay(self._failures), lease._ttl / 10)
            self._plan_renewal(lease, self._timers.time() + pause)
        elif lease._extended(reply, sent):
            self.guard(lease, scope, renew=True)
        else:
            scope.cancel()

    def _cancel_all(self) -> None:
        for scope in self._held.values():
            scope.cancel()
