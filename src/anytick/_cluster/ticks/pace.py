"""How many of a burst's locked ticks a node asks for at a time.

Every node asks for every tick, each from its own place in the burst. If all asked for everything
at once, the refusals would keep the store, and any cores that they share, from the grants.
"""

import math

from anyio.lowlevel import checkpoint

from anytick._cluster.locks.rule import Reply, Step
from anytick._cluster.locks.store import BATCH
from anytick._engine.timers import Timers

_FIRST_PORTION = 96
_CALLS_TO_GIVE_WAY = 4
_LONGEST_HOLD = 0.25
_AFTERMATH = 1.0
"""For so long after giving way, a node has mostly refusals to collect, and asks in full batches."""


class Pace:
    """After a portion of claims, it holds locked ticks back until the store has answered."""

    def __init__(self, timers: Timers) -> None:
        self._timers = timers
        self._portion = self._room = math.inf  # no limit, until there is a sign of another node
        self._aftermath_ends = -math.inf

    def expect_rivals(self) -> None:
        self._portion = self._room = _FIRST_PORTION

    def asked(self) -> None:
        self._room -= 1
        if not self._room:
            self._timers.hold_locked(self._timers.time() + _LONGEST_HOLD)

    async def fill(self) -> None:
        """Wait for the rest of the portion, while each turn of the loop brings more of it."""
        before = math.inf
        while 0 < self._room < before and self._timers.has_due():
            before = self._room
            await checkpoint()
            await checkpoint()  # trio may reverse the tasks' order from one turn to the next

    def answered(self, steps: list[Step], replies: list[Reply], sent: float) -> None:
        """A call is over. It has no replies if it has failed."""
        answers = zip(steps, replies, strict=False)
        grants = [reply.granted for step, reply in answers if step.take_by]
        if replies and not grants:
            return
        now, pause = self._timers.time(), 0.0
        # Whoever has got the last of them is furthest on in the burst, and goes on with it.
        if grants and not grants[-1]:
            self._portion = _FIRST_PORTION
            if len(grants) >= _FIRST_PORTION / 2 and now > self._aftermath_ends:
                pause = min(_CALLS_TO_GIVE_WAY * (now - sent), _LONGEST_HOLD)
                self._aftermath_ends = now + _AFTERMATH
        elif len(grants) >= self._portion:
            self._portion = 2 * self._portion if 2 * self._portion <= BATCH else math.inf
        self._room = self._portion if now > self._aftermath_ends else BATCH
        self._timers.hold_locked(now + pause)
