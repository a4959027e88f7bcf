"""Virtual time, on either backend."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from math import inf
from typing import Any, TypeVar, TypeVarTuple

import anyio

from anytick._clock import Clock, using
from anytick._errors import needs_extra
from anytick._values import Duration, seconds, utc
from anytick.testing._loop import VirtualLoop, VirtualTime

T = TypeVar("T")
Args = TypeVarTuple("Args")


class VirtualClock(Clock):
    """Time that jumps ahead whenever all tasks wait and no job's thread is working.

    `start` is the aware time that the wall clock shows at first; by default, the real time.
    """

    poll = inf

    def __init__(self, start: datetime | None = None) -> None:
        # Whole seconds by default, so that sums of times come out exactly.
        start = datetime.now(UTC).replace(microsecond=0) if start is None else utc(start, "start")
        self._epoch = start.timestamp()
        self._source: Any = VirtualTime()
        self._holds = 0
        self._watchers: list[Callable[[], None]] = []

    def run(
        self, main: Callable[[*Args], Awaitable[T]], *args: *Args, backend: str = "asyncio"
    ) -> T:
        """Run `main(*args)` as `anyio.run` would, in virtual time."""
        with self._installed(backend) as options:
            return anyio.run(main, *args, backend=backend, backend_options=options)

    def step_wall(self, delta: Duration) -> None:
        """Move the wall clock alone, forward or back, as a correction or a suspend would."""
        self._epoch += seconds(delta, "delta", signed=True)
        for wake in [*self._watchers]:
            wake()

    def stall(self, delta: Duration) -> None:
        """Move both clocks without letting any task run, as a blocked loop would."""
        self._source.jump(seconds(delta, "delta"))

    def wall(self) -> float:
        return self._epoch + self.monotonic()

    def monotonic(self) -> float:
        now: float = self._source.current_time()
        return now

    @contextmanager
    def hold(self) -> Iterator[None]:
        self._holds += 1
        self._source.autojump_threshold = inf
        try:
            yield
        finally:
            self._holds -= 1
            self._source.autojump_threshold = inf if self._holds else 0

    @contextmanager
    def watch(self, wake: Callable[[], None]) -> Iterator[None]:
        self._watchers.append(wake)
        try:
            yield
        finally:
            self._watchers.remove(wake)

    @contextmanager
    def _installed(self, backend: str, **options: Any) -> Iterator[dict[str, Any]]:
        """Yield the backend's options. Time goes on from where an earlier run left it."""
        source: Any
        if backend == "trio":
            with needs_extra("trio", "the trio backend"):
                from trio.testing import MockClock
            source = options["clock"] = MockClock(autojump_threshold=0)
        elif backend == "asyncio":
            source = VirtualTime()
            options["loop_factory"] = lambda: VirtualLoop(source)
        else:
            raise ValueError(f"backend must be 'asyncio' or 'trio', got {backend!r}")
        source.jump(self.monotonic())
        self._source = source
        with using(self):
            yield options
