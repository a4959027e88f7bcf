"""uvloop in virtual time: it runs the callbacks, and only the timers are ours."""

import asyncio
import math
from heapq import heappop, heappush

import uvloop
from anyio import to_thread


class VirtualUvloop(uvloop.Loop):
    def __init__(self, source, patience):
        super().__init__()
        self._source, self._timers, self._busy = source, [], True
        self._patience = patience
        super().call_soon(self._turn)

    def time(self):
        return self._source.now

    def call_soon(self, callback, *args, context=None):
        self._busy = True
        return super().call_soon(callback, *args, context=context)

    def call_later(self, delay, callback, *args, context=None):
        return self.call_at(self.time() + delay, callback, *args, context=context)

    def call_at(self, when, callback, *args, context=None):
        handle = asyncio.TimerHandle(when, callback, args, self, context)
        if when != math.inf:
            heappush(self._timers, handle)
        return handle

    def _timer_handle_cancelled(self, handle):
        pass

    def _turn(self):
        timers, source = self._timers, self._source
        while timers and timers[0].cancelled():
            heappop(timers)
        held = self._patience(to_thread.current_default_thread_limiter().statistics().borrowers)
        if timers and not self._busy and not held:
            source.now = max(source.now, timers[0].when())
        self._busy = False
        while timers and timers[0].when() <= source.now:
            self.call_soon(self._fire, heappop(timers))
        if held and not self._busy:
            super().call_later(0.001, self._turn)
        else:
            super().call_soon(self._turn)

    def _fire(self, handle):
        if not handle.cancelled():
            handle._run()
