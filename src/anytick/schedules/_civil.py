"""What the built-in wall-clock schedules share: zone, bounds, excluded days and equality."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Container
from datetime import date, datetime, time, timedelta, tzinfo
from inspect import iscoroutinefunction
from threading import RLock
from typing import Literal, TypeAlias

from anytick.schedules._zones import (
    FIRST,
    LAST,
    change_near,
    enclosing_seconds,
    end_of_day,
    local_time,
    second_of,
    zone_identity,
)

Exclude: TypeAlias = Container[date] | Callable[[date], object]
Nonexistent: TypeAlias = Literal["shift", "skip"]

# Longer than the 40 years that can pass before 29 February falls on the same weekday again.
_MAX_EXCLUDED_YEARS = 50
_ONE_DAY = timedelta(days=1)

# A `holidays` object fills in a year on first use, and answers other threads wrongly meanwhile.
_lookup = RLock()


class Immutable:
    """Refuses changes. Constructors write to `__dict__`, which is quicker than a dataclass."""

    def __setattr__(self, name: str, value: object = None) -> None:
        raise AttributeError(f"cannot change {name}: {type(self).__name__} is immutable")

    __delattr__ = __setattr__


class CivilBase(Immutable, ABC):
    """A schedule on the wall clock. Subclasses say when ticks are due; this class filters them."""

    zone: tzinfo
    start: date | None = None
    end: date | None = None
    exclude: Exclude | None = None
    nonexistent: Nonexistent = "shift"
    _first: int = FIRST
    _last: int = LAST

    def __init__(
        self,
        zone: tzinfo,
        start: date | None,
        end: date | None,
        exclude: Exclude | None,
        nonexistent: Nonexistent,
    ) -> None:
        state = self.__dict__
        state["zone"] = zone
        if start is not None:
            earliest, first = enclosing_seconds(as_datetime(start, "start"), zone, "start")
            state.update(start=start, _first=max(FIRST, first))
        if end is not None:
            state.update(end=end, _last=min(LAST, last_second(end, zone)))
            if start is not None and self._last < earliest:
                raise ValueError(f"end ({end}) must not be before start ({start}); swap them")
        if exclude is not None:
            _check_exclude(exclude)
            state["exclude"] = exclude
        if nonexistent != "shift":
            if nonexistent != "skip":
                raise ValueError(
                    "nonexistent must be 'shift' (run as the gap ends) or 'skip', "
                    f"got {nonexistent!r}"
                )
            state["nonexistent"] = nonexistent

    @abstractmethod
    def _tick_after(self, after: int) -> int | None:
        """Return the first tick past an instant, whatever the bounds and exclusions."""

    @abstractmethod
    def _arguments(self) -> tuple[object, ...]:
        """Return the subclass's own positional arguments."""

    @abstractmethod
    def _summary(self) -> str:
        """Return the words that open `str(self)`."""

    def _meaning(self) -> object:
        """Return a hashable value that is equal when those arguments mean the same."""
        return self._arguments()

    def next_after(self, instant: datetime) -> datetime | None:
        """Return the first tick strictly after an aware time, in the zone; `None` if there is none.

        Raises `ValueError` if the search finds nothing although the schedule has not ended.
        """
        tick = self._next_tick(second_of(instant))
        return None if tick is None else local_time(tick, self.zone)

    def _next_tick(self, after: int) -> int | None:
        """`next_after` on instants, which spares the scheduler two datetimes a tick."""
        if after < self._first:
            after = self._first - 1
        excluded_since = None
        while after < self._last:
            tick = self._tick_after(after)
            if tick is None or tick > self._last:
                break
            if self.exclude is None:
                return tick
            if not _excludes(self.exclude, day := local_time(tick, self.zone).date()):
                return tick
            excluded_since = excluded_since or day
            day = self._last_excluded(self.exclude, day, excluded_since)
            after = end_of_day(day, self.zone, tick)
            # A clock that is about to go back may land in the day before.
            if tick < (change := change_near(tick, self.zone)[0]):
                after = min(after, change - 1)
        return None

    def _searcher(self) -> Callable[[int], int | None]:
        """Return `_next_tick`, or a quicker equal if there is nothing to filter."""
        filters = self.start or self.end or self.exclude is not None
        return self._next_tick if filters else self._tick_after

    def _last_excluded(self, exclude: Exclude, day: date, since: date) -> date:
        """Return the last of the excluded days in a row that begin with `day`."""
        last_day = local_time(self._last, self.zone).date()
        while day.year - since.year <= _MAX_EXCLUDED_YEARS:
            if day >= last_day or not _excludes(exclude, day + _ONE_DAY):
                return day
            day += _ONE_DAY
        raise ValueError(
            f"exclude rejects every tick of {self} for {_MAX_EXCLUDED_YEARS} years from {since}; "
            "it must hold, or return true for, only the dates to leave out"
        )

    def _key(self) -> tuple[object, ...]:
        return type(self), self._meaning(), self._first, self._last, self.nonexistent

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, CivilBase):
            return NotImplemented
        return (
            self._key() == other._key()
            and zone_identity(self.zone) == zone_identity(other.zone)
            and _same_exclude(self.exclude, other.exclude)
        )

    def __hash__(self) -> int:
        return hash(self._key())  # `zone` and `exclude` need not be hashable

    def __repr__(self) -> str:
        parts = [*map(repr, self._arguments()), f"zone={zone_identity(self.zone)!r}"]
        parts += [
            f"{name}={getattr(self, name)!r}"
            for name in ("start", "end", "exclude", "nonexistent")
            if name in self.__dict__
        ]
        return f"{type(self).__name__}({', '.join(parts)})"

    def __str__(self) -> str:
        return "".join(
            [
                f"{self._summary()} in {self.zone}",
                f" from {self.start}" if self.start else "",
                f" until {self.end}" if self.end else "",
                "" if self.exclude is None else ", with exclusions",
            ]
        )


def as_datetime(bound: date, what: str) -> datetime:
    """Return a datetime as it is, and a date as its naive midnight."""
    if isinstance(bound, datetime):
        return bound
    if isinstance(bound, date):
        return datetime.combine(bound, time.min)
    raise TypeError(
        f"{what} must be a datetime or a date, got {bound!r}; write, say, date(2030, 1, 31)"
    )


def last_second(end: date, zone: tzinfo) -> int:
    """Return the last instant that an inclusive end allows. A date allows all of that day."""
    if isinstance(end, date) and not isinstance(end, datetime):
        return end_of_day(end, zone)
    # Rounding up matters only in a gap, where it lets in the tick that was shifted from `end`.
    return enclosing_seconds(as_datetime(end, "end").replace(microsecond=0), zone, "end")[1]


def _check_exclude(exclude: object) -> None:
    if (
        isinstance(exclude, str | bytes)
        or iscoroutinefunction(exclude)
        or not (isinstance(exclude, Container) or callable(exclude))
    ):
        raise TypeError(
            f"exclude must be a container of dates or a sync predicate on a date, got {exclude!r}; "
            "write, say, {date(2030, 12, 25)}"
        )
    if isinstance(exclude, set | frozenset | list | tuple):
        for item in exclude:
            # Neither a string nor a datetime ever equals a date, so it would exclude nothing.
            if isinstance(item, datetime) or not isinstance(item, date):
                raise TypeError(
                    f"exclude must hold only dates, got {item!r}; write, say, date(2030, 12, 25)"
                )


def _excludes(exclude: Exclude, day: date) -> bool:
    if not isinstance(exclude, Container):
        return bool(exclude(day))
    with _lookup:
        return day in exclude


def _same_exclude(one: Exclude | None, other: Exclude | None) -> bool:
    if one is other or one is None or other is None:
        return one is other
    if hasattr(one, "years") and hasattr(other, "years"):
        # `holidays` objects compare by the years filled in so far: fill in the same ones.
        with _lookup:
            for year in {date.today().year, *one.years, *other.years}:
                _excludes(one, date(year, 1, 1))
                _excludes(other, date(year, 1, 1))
    return one == other
