"""What asyncio lacks of trio's `MockClock`."""

import asyncio
import itertools
import math
import selectors
from collections.abc import Callable
from heapq import heappop, heappush
from typing import Any


class VirtualTime:
    """Has the members of `MockClock` that the virtual clock uses."""

    now = 0.0
    autojump_threshold = 0.0

    def current_time(self) -> float:
        return self.now

    def jump(self, seconds: float) -> None:
        self.now += seconds


class VirtualLoop(asyncio.SelectorEventLoop):
    """Where it would sleep until a timer is due, it moves the time to that timer."""

    def __init__(self, source: VirtualTime) -> None:
        self._source = source
        self._timers: list[tuple[float, int, asyncio.TimerHandle]] = []
        self._order = itertools.count()
        super().__init__(_Selector(self._may_jump, self._jump))

    def time(self) -> float:
        return self._source.now

    def call_at(self, when: float, callback: Any, *args: Any, context: Any = None) -> Any:  # type: ignore[override]
        def fire() -> None:
            # asyncio runs a timer up to a nanosecond early; it must still see its time come.
            self._source.now = max(self._source.now, when)
            callback(*args)

        # Past 2**24 s that nanosecond is lost in rounding, and a timer at `now` would never run.
        handle = super().call_at(math.nextafter(when, -math.inf), fire, context=context)
        if when != math.inf:
            heappush(self._timers, (when, next(self._order), handle))
        return handle

    async def shutdown_default_executor(self, timeout: float | None = None) -> None:
        await super().shutdown_default_executor()  # a time limit would pass at once

    def _may_jump(self) -> bool:
        timers = self._timers
        while timers and (timers[0][0] <= self._source.now or timers[0][2].cancelled()):
            heappop(timers)
        return bool(timers) and not self._source.autojump_threshold

    def _jump(self) -> None:
        self._source.now = self._timers[0][0]


class _Selector(selectors.DefaultSelector):
    def __init__(self, may_jump: Callable[[], bool], jump: Callable[[], None]) -> None:
        super().__init__()
        self._may_jump = may_jump
        self._jump = jump

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if timeout == 0:
            return super().select(0)
        if not self._may_jump():
            return super().select(timeout)
        ready = super().select(0)
        if not ready:
            self._jump()
        return ready
