"""One view of every kind of schedule, as plain numbers on the timeline that it follows."""

import math
from collections.abc import Callable
from datetime import UTC, datetime, tzinfo
from typing import Any

from anytick._base.clock import Timeline
from anytick._base.values import utc
from anytick.schedules import AnySchedule, At, Every, FixedDelay, FixedRate
from anytick.schedules._civil import CivilBase
from anytick.schedules._timers import next_on_grid

_LATEST = datetime(9999, 12, 30, tzinfo=UTC).timestamp()
_BUILT_IN_DEADLINES = (Every.next_deadline, FixedRate.next_deadline, FixedDelay.next_deadline)


def moment(stamp: float, zone: tzinfo = UTC) -> datetime:
    return datetime.fromtimestamp(min(stamp, _LATEST), zone)


class Cadence:
    """A schedule on the monotonic clock about which nothing more is known."""

    gap: float | None = None
    """The least time between a cluster's claims: 0 if they go by due time, `None` if none."""
    cancel: Callable[[Any], bool] | None = None
    """The scheduler's. Timers share a cadence, so here it costs them no memory."""

    def __init__(self, schedule: Any, timeline: Timeline) -> None:
        self.schedule = schedule
        self.timeline = timeline
        self.repeating = bool(getattr(schedule, "repeating", True))
        # Not class attributes, which take longer to read at every tick.
        self.after_end = False
        self.predictable = False
        """Whether asking from an earlier time tells which ticks a stall has passed over."""
        self.zone: tzinfo = UTC
        self.jitter = 0.0
        """How long the pending tick is put off."""
        self.ordinal = 0
        """Tells apart the jitter of jobs that have derived the same name."""
        self.stagger = 0.0
        """How long every tick is put off, to give it its place among those due with it."""

    def deadline(self, due: float) -> float:
        """When the pending tick starts, on the loop's clock."""
        shift = self.jitter + self.stagger - self.timeline.offset
        return due + shift if shift else due  # the same object: a timer then holds one float

    def first(self, now: float) -> float | None:
        answer = self._ask(None, now)
        return None if answer is None else max(answer, now)

    def following(self, due: float, now: float) -> float | None:
        answer = self._ask(due, now)
        if answer is not None and answer <= max(due, now):
            raise ValueError(
                f"{self.schedule!r} answered {answer!r}, which is not after both "
                f"previous_deadline ({due!r}) and now ({now!r})"
            )
        return answer

    def after(self, time: float) -> float | None:
        """The first tick after `time`, which need not be a tick itself."""
        return self.following(time, time)

    def _ask(self, due: float | None, now: float) -> float | None:
        answer: float | None = self.schedule.next_deadline(due, now)
        if answer is None:
            return None
        if not isinstance(answer, (int, float)):
            raise TypeError(f"{self.schedule!r} answered {answer!r}; a deadline is a number")
        if not math.isfinite(answer):
            raise ValueError(f"{self.schedule!r} answered {answer!r}; for never, answer None")
        return answer


class Interval(Cadence):
    """`Every`, `fixed_rate` and `fixed_delay`, which in a cluster count from the last claim."""

    def __init__(self, schedule: Every | FixedRate | FixedDelay, timeline: Timeline) -> None:
        super().__init__(schedule, timeline)
        self.interval = schedule.interval
        self.gap = max(schedule.interval, 1e-6)
        self.after_end = isinstance(schedule, FixedDelay)
        self.predictable = not self.after_end

    def following(self, due: float, now: float) -> float:
        return now + self.interval if self.after_end else next_on_grid(due, self.interval, now)


class Anchored(Interval):
    """A locked `Every` with an aware start. Nodes agree on its grid, so due times are claimed."""

    def __init__(self, schedule: Every, start: datetime, timeline: Timeline) -> None:
        super().__init__(schedule, timeline)
        self.gap = 0.0
        self._start = start.timestamp()

    def first(self, now: float) -> float:
        return self._start + max(0.0, (now - self._start) // self.interval) * self.interval

    def following(self, due: float, now: float) -> float:
        # Counted from the start each time: sums would round differently on each node.
        start = self._start
        ticks = max(round((due - start) / self.interval), (now - start) // self.interval)
        return start + (ticks + 1) * self.interval

    def after(self, time: float) -> float:
        # Stores round to microseconds.
        return (
            self._start if time < self._start - 1e-6 else self.following(self._start, time + 5e-7)
        )


class Civil(Cadence):
    """A schedule that answers in dates and times."""

    gap = 0.0

    def __init__(self, schedule: Any, timeline: Timeline) -> None:
        super().__init__(schedule, timeline)
        self.predictable = True

    def first(self, now: float) -> float | None:
        if isinstance(self.schedule, At):
            return self.schedule.when.timestamp()
        return self.following(now, now)

    def following(self, due: float, now: float) -> float | None:
        instant = datetime.fromtimestamp(due if due > now else now, UTC)
        answer = self.schedule.next_after(instant)
        if answer is None:
            return None
        exact = utc(answer, "the answer of next_after()")
        if exact <= instant:
            raise ValueError(
                f"{self.schedule!r} answered {answer.isoformat()}, which is not after "
                f"{instant.isoformat()}"
            )
        self.zone = answer.tzinfo
        return exact.timestamp()


class BuiltInCivil(Civil):
    """One whose answers need no checking, and come as numbers."""

    def __init__(self, schedule: CivilBase, timeline: Timeline) -> None:
        super().__init__(schedule, timeline)
        self.zone = schedule.zone
        self._search = schedule._searcher()

    def following(self, due: float, now: float) -> float | None:
        return self._search(int(due if due > now else now))


def cadence_of(
    schedule: AnySchedule, loop: Timeline, wall: Timeline, store: Timeline | None
) -> Cadence:
    """Choose the arithmetic and the timeline. `store` is given if the job's ticks are claimed."""
    if isinstance(schedule, CivilBase) and type(schedule).next_after is CivilBase.next_after:
        return BuiltInCivil(schedule, store or wall)
    if isinstance(schedule, Every) and store and isinstance(schedule.start, datetime):
        return Anchored(schedule, schedule.start, store)
    if isinstance(schedule, (Every, FixedRate, FixedDelay)) and (
        type(schedule).next_deadline in _BUILT_IN_DEADLINES
    ):
        return Interval(schedule, store or loop)
    if hasattr(schedule, "next_after"):
        return Civil(schedule, store or wall)
    return Cadence(schedule, loop)
