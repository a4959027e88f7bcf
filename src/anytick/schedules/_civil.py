"""What the built-in wall-clock schedules share: zone, bounds, excluded days and equality."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from typing import Literal

from anytick._base.clock import current_clock
from anytick.schedules._exclusions import Exclude, check_exclude, excludes, same_exclude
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

type Nonexistent = Literal["shift", "skip"]

# Longer than the 40 years that can pass before 29 February falls on the same weekday again.
_MAX_EXCLUDED_YEARS = 50
_MAX_EXCLUDED_SPELLS = 1000  # each costs a search
_ONE_DAY = timedelta(days=1)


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
            check_exclude(exclude)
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

    @abstractmethod
    def _in_words(self) -> str:
        """Return when the ticks are due, in English, without the zone and the bounds."""

    def _meaning(self) -> object:
        """Return a hashable value that is equal when those arguments mean the same."""
        return self._arguments()

    def next_after(self, instant: datetime) -> datetime | None:
        """Return the first tick strictly after a time, in the zone; `None` if there is none.

        Args:
            instant: An aware time.

        Raises:
            ValueError: `instant` is naive, or the search reaches one of its limits.
        """
        tick = self._next_tick(second_of(instant))
        return None if tick is None else local_time(tick, self.zone)

    def next_n_fire_times(self, n: int, after: datetime | None = None) -> list[datetime]:
        """Return the next `n` ticks, in the zone; fewer if the schedule ends.

        Args:
            n: How many.
            after: An exclusive bound, by default now. A naive one is read in the zone.

        Raises:
            ValueError: `n` is negative, or the search reaches one of its limits.
        """
        times: list[datetime] = []
        last = local_time(max(FIRST, min(instant_or_now(after, self.zone, "after")[0], LAST)), UTC)
        for _ in range(check_how_many(n)):
            if (tick := self.next_after(last)) is None:
                break
            times.append(last := tick)
        return times

    def describe(self) -> str:
        """Return when the ticks are due, in English. It leaves out the zone."""
        return ", ".join([self._in_words(), *self._filters_in_words()])

    def _filters_in_words(self) -> list[str]:
        if self.start is None and self.end is None and self.exclude is None:
            return []
        bounds = {"from": self.start, "until": self.end}
        words = [f"{word} {bound}" for word, bound in bounds.items() if bound]
        return words if self.exclude is None else [*words, "with exclusions"]

    def _next_tick(self, after: int) -> int | None:
        """`next_after` on instants, which spares the scheduler two datetimes a tick."""
        if after < self._first:
            after = self._first - 1
        excluded_since = None
        for _ in range(_MAX_EXCLUDED_SPELLS):
            if after >= self._last:
                return None
            tick = self._tick_after(after)
            if tick is None or tick > self._last:
                return None
            if self.exclude is None:
                return tick
            if not excludes(self.exclude, day := local_time(tick, self.zone).date()):
                return tick
            excluded_since = excluded_since or day
            day = self._last_excluded(self.exclude, day, excluded_since)
            after = end_of_day(day, self.zone, tick)
            # A clock that is about to go back may land in the day before.
            if tick < (change := change_near(tick, self.zone)[0]):
                after = min(after, change - 1)
        raise self._all_excluded(f"on {_MAX_EXCLUDED_SPELLS:,} separate days from {excluded_since}")

    def _searcher(self) -> Callable[[int], int | None]:
        """Return `_next_tick`, or a quicker equal if there is nothing to filter."""
        filters = self._first != FIRST or self._last != LAST or self.exclude is not None
        return self._next_tick if filters else self._tick_after

    def _last_excluded(self, exclude: Exclude, day: date, since: date) -> date:
        """Return the last of the excluded days in a row that begin with `day`."""
        last_day = local_time(self._last, self.zone).date()
        while day.year - since.year <= _MAX_EXCLUDED_YEARS:
            if day >= last_day or not excludes(exclude, day + _ONE_DAY):
                return day
            day += _ONE_DAY
        raise self._all_excluded(f"for {_MAX_EXCLUDED_YEARS} years from {since}")

    def _all_excluded(self, span: str) -> ValueError:
        return ValueError(
            f"exclude rejects every tick of {self} {span}; it must hold, or return true for, only "
            "the dates to leave out"
        )

    def _key(self) -> tuple[object, ...]:
        return type(self), self._meaning(), self._first, self._last, self.nonexistent

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, CivilBase):
            return NotImplemented
        return (
            self._key() == other._key()
            and zone_identity(self.zone) == zone_identity(other.zone)
            and same_exclude(self.exclude, other.exclude)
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
        words = " ".join([f"{self._summary()} in {self.zone}", *self._filters_in_words()])
        return words.replace(" with exclusions", ", with exclusions")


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


def check_how_many(n: int) -> int:
    """Return the number of fire times that a caller asks for."""
    if isinstance(n, bool) or not isinstance(n, int):
        raise TypeError(f"n must be a whole number of fire times, got {n!r}")
    if n < 0:
        raise ValueError(f"n must not be negative, got {n}")
    return n


def instant_or_now(moment: datetime | None, zone: tzinfo, what: str) -> tuple[int, int]:
    """Return a time, by default the present, as an instant: rounded down, and rounded up."""
    return enclosing_seconds(current_clock().now() if moment is None else moment, zone, what)
