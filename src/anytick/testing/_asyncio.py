"""Virtual time on asyncio."""

import asyncio
import itertools
import math
import selectors
from collections.abc import Callable, Iterable
from heapq import heappop, heappush
from typing import Any

from anyio.to_thread import current_default_thread_limiter

_Ready = list[tuple[selectors.SelectorKey, int]]


class VirtualTime:
    """Has the members of trio's `MockClock` that the virtual clock uses."""

    now = 0.0

    def current_time(self) -> float:
        return self.now

    def jump(self, seconds: float) -> None:
        self.now += seconds


class VirtualLoop(asyncio.SelectorEventLoop):
    """Where it would sleep until a timer is due, it moves the time to that timer."""

    def __init__(self, source: VirtualTime, patience: Callable[[Iterable[object]], float]) -> None:
        self._patience = patience
        self._threads: set[object] = set()
        self._source = source
        self._timers: list[tuple[float, int, asyncio.TimerHandle]] = []
        self._order = itertools.count()
        super().__init__(_Selector(self._wait))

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

    def run_in_executor(self, executor: Any, func: Any, *args: Any) -> Any:  # type: ignore[override]
        future = super().run_in_executor(executor, func, *args)
        self._threads.add(future)
        future.add_done_callback(self._threads.discard)
        return future

    def _wait(self, select: Callable[[float | None], _Ready]) -> _Ready:
        timers = self._timers
        while timers and (timers[0][0] <= self._source.now or timers[0][2].cancelled()):
            heappop(timers)
        threads = [*self._threads, *current_default_thread_limiter().statistics().borrowers]
        patience = self._patience(threads) if timers else math.inf
        ready = select(None if patience == math.inf else patience)
        if not ready and patience != math.inf:
            self._source.now = timers[0][0]
        return ready


class _Selector(selectors.DefaultSelector):
    def __init__(self, wait: Callable[[Callable[[float | None], _Ready]], _Ready]) -> None:
        super().__init__()
        self._wait = wait

    def select(self, timeout: float | None = None) -> _Ready:
        return super().select(0) if timeout == 0 else self._wait(super().select)
