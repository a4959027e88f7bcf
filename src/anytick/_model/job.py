"""The handles that users hold."""

import itertools
from collections.abc import Callable
from datetime import datetime
from functools import partial
from types import TracebackType
from typing import Any

import anyio
import anyio.lowlevel

from anytick._base.errors import JobCancelled
from anytick._model.cadence import Cadence, moment
from anytick._model.options import Options
from anytick.schedules import After, AnySchedule

PAUSED_HERE, PAUSED_IN_STORE = 1, 2
"""The two pauses are lifted apart."""

_next_id = itertools.count(1).__next__


class Job:
    """A callable with a schedule and options. `id` is unique in the process; `name` need not be."""

    __slots__ = (
        "__weakref__",
        "_args",
        "_cadence",
        "_due",
        "_entry",
        "_fn",
        "_options",
        "_outcome",
        "_paused",
        "_schedule",
        "id",
        "name",
    )

    def __init__(
        self,
        name: str,
        fn: Callable[..., Any] | None,
        args: tuple[Any, ...],
        schedule: AnySchedule | float,
        cadence: Cadence,
        options: Options,
    ) -> None:
        self.id = _next_id()
        self.name = name
        self._fn = fn
        self._args = args
        self._schedule = schedule  # a bare delay saves a timer the memory of an `After`
        self._cadence = cadence
        self._options = options
        self._due: float | None = None  # of the pending tick, on the cadence's timeline
        self._entry: tuple[float, int] | None = None
        self._paused = 0
        self._outcome: _Outcome | anyio.Event | None = None  # an event while someone waits

    @property
    def schedule(self) -> AnySchedule:
        """What says when its ticks are due."""
        schedule = self._schedule
        return After(schedule) if isinstance(schedule, (int, float)) else schedule

    @property
    def options(self) -> Options:
        """Its other options, as they were checked."""
        return self._options

    @property
    def paused(self) -> bool:
        """Whether its ticks are being dropped."""
        return bool(self._paused)

    @property
    def labels(self) -> frozenset[str]:
        """Its `labels` option."""
        return self._options.labels

    @property
    def deadline(self) -> float | None:
        """When the pending tick starts, on the clock of `anyio.current_time()`."""
        if self._due is None or self._paused:
            return None
        return self._cadence.deadline(self._due)

    @property
    def next_fire_time(self) -> datetime | None:
        """When the pending tick starts, in the schedule's zone."""
        if self._due is None or self._paused:
            return None
        cadence = self._cadence
        return moment(self._due + cadence.jitter + cadence.timeline.to_epoch, cadence.zone)

    def cancel(self) -> bool:
        """Short for `scheduler.cancel(job)`. Returns whether the job was active."""
        cancel = self._cadence.cancel
        return cancel is not None and cancel(self)

    def _bind(self) -> Callable[[], Any]:
        assert self._fn is not None
        return partial(self._fn, *self._args) if self._args else self._fn

    def _settle(self, result: object, error: BaseException | None) -> None:
        """Hand the outcome to whoever waits. Nobody waits for a repeating job."""

    def _abort(self) -> None:
        """Tell whoever waits that there will be no run."""
        self._settle(_ABORTED, None)

    def __repr__(self) -> str:
        when = self.next_fire_time
        state = "paused" if self._paused else f"next at {when.isoformat()}" if when else "no tick"
        return f"<{type(self).__name__} {self.name!r}: {self.schedule}, {state}>"


class RepeatingJob(Job):
    """A job with any number of ticks."""

    __slots__ = ()


_Outcome = tuple[Any, BaseException | None, TracebackType | None]
_ABORTED = object()


class ScheduledJob[T](Job):
    """A job with one run, and that run's result."""

    __slots__ = ()

    async def wait(self) -> T:
        """Return the job's value, or raise its exception. Any number of tasks may wait.

        Raises:
            JobCancelled: The job was cancelled, or its scheduler closed first.
            JobSkipped: Its tick did not run.
            JobFailed: It raised something that would end the waiter too, such as `SystemExit`.
        """
        if self._outcome is None:
            self._outcome = anyio.Event()
        if isinstance(self._outcome, tuple):
            await anyio.lowlevel.checkpoint()
        else:
            await self._outcome.wait()
        outcome = self._outcome
        assert isinstance(outcome, tuple)
        if outcome[0] is _ABORTED:
            raise JobCancelled(f"job {self.name!r} was cancelled before it ran")
        if outcome[1] is not None:
            # From its own traceback each time, or every waiter would lengthen it.
            raise outcome[1].with_traceback(outcome[2])
        result: T = outcome[0]
        return result

    def _settle(self, result: object, error: BaseException | None) -> None:
        waiters = self._outcome
        if not isinstance(waiters, tuple):
            self._outcome = (result, error, None if error is None else error.__traceback__)
            if waiters is not None:
                waiters.set()
