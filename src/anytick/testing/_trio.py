"""Virtual time on trio."""

from collections.abc import Callable, Iterable

import trio
from trio.testing import MockClock


class VirtualTrio(trio.abc.Instrument):
    """Keeps trio's own clock from jumping while threads work."""

    def __init__(self, patience: Callable[[Iterable[object]], float]) -> None:
        self.clock = MockClock(autojump_threshold=0)
        self._patience = patience

    def after_task_step(self, task: trio.lowlevel.Task) -> None:
        limiter = trio.to_thread.current_default_thread_limiter()
        patience = self._patience(limiter.statistics().borrowers if limiter.borrowed_tokens else ())
        if patience != self.clock.autojump_threshold:
            self.clock.autojump_threshold = patience
