"""Time zones, and what becomes of a wall time that a clock change skips or repeats.

Times here are whole seconds since 1970: an *instant* counts them in UTC, a *wall* time on the
zone's clock. Unlike datetimes, they compare correctly in a repeated hour. A zone is only ever
asked to convert from UTC, the one question that every kind of `tzinfo` answers alike.
"""

from bisect import bisect_left
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta, tzinfo
from functools import cache, lru_cache
from importlib.resources import files
from zoneinfo import ZoneInfo
lazy from difflib import get_close_matches

lazy from tzlocal import get_localzone
lazy from tzlocal.windows_tz import win_tz

from anytick._base.values import utc

DAY = 86_400
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_EPOCH_ORDINAL = EPOCH.toordinal()

# The times that a datetime can hold in every zone.
FIRST = (date.min.toordinal() + 2 - _EPOCH_ORDINAL) * DAY
LAST = (date.max.toordinal() - 2 - _EPOCH_ORDINAL) * DAY

# Clocks have moved by a whole day at most, and never twice in so short a time.
_NEAR = DAY + 3600
_MAX_GAPS = 100

type WallSearch = Callable[[int], int | None]
"""Gives the first matching wall time after another, or `None` if there is no more."""
type _Change = tuple[int, int, int]


def as_zone(zone: str | tzinfo | None) -> tzinfo:
    """Return the zone for an IANA name, in any case, for "local" or a `tzinfo`. `None` is UTC."""
    if isinstance(zone, str):
        if known := known_zone(zone):
            return known
        if zone.strip().lower() == "local":
            return _local_zone()
        raise ValueError(
            f"unknown time zone {zone!r}: it must be an IANA name or 'local'; {_zone_hint(zone)}"
        )
    if zone is None:
        return UTC
    if isinstance(zone, tzinfo):
        return zone
    raise TypeError(f"zone must be an IANA name such as 'Europe/Berlin' or a tzinfo, got {zone!r}")


@lru_cache(maxsize=1024)
def known_zone(name: str) -> tzinfo | None:
    """Return the zone for an IANA name, in any case; `None` if there is no such name."""
    wanted = "_".join(name.split())
    if wanted.lower() == "utc":
        return UTC
    try:
        return ZoneInfo(wanted)
    except KeyError, ValueError, OSError:
        key = _iana_names().get(wanted.lower())
    return ZoneInfo(key) if key else None


def windows_zone(name: str) -> str | None:
    """Return the IANA name for what Windows, Outlook and Exchange call a zone."""
    return _windows_names().get(" ".join(name.lower().split()))


@cache
def _iana_names() -> dict[str, str]:
    return {key.lower(): key for key in files("tzdata").joinpath("zones").read_text().split()}


@cache
def _windows_names() -> dict[str, str]:
    return {name.lower(): iana for name, iana in win_tz.items()}


def _local_zone() -> tzinfo:
    try:
        return get_localzone()
    except (LookupError, ValueError) as error:
        raise ValueError(
            f"cannot tell this machine's time zone ({error}); pass an IANA name as zone="
        ) from None


def _zone_hint(name: str) -> str:
    if iana := windows_zone(name):
        return f"that is a name from Windows: write {iana!r}"
    if any(sign + digit in name for sign in "+-" for digit in "0123456789"):
        return "for a fixed offset, pass datetime.timezone(timedelta(hours=...))"
    known = _iana_names()
    known = known | {key.rpartition("/")[2]: known[key] for key in sorted(known, reverse=True)}
    if close := get_close_matches("_".join(name.lower().split()), known, n=1, cutoff=0.8):
        return f"did you mean {known[close[0]]!r}?"
    return "write, say, 'Europe/Berlin' or 'America/New_York'"


def zone_identity(zone: tzinfo) -> object:
    """Return something that is equal for two objects that stand for the same zone."""
    key = getattr(zone, "key", None)
    return "UTC" if zone == UTC or key == "Etc/UTC" else key or zone


def second_of(moment: datetime, what: str = "instant") -> int:
    """Return the instant of an aware time, rounded down."""
    try:
        elapsed = moment - EPOCH
    except TypeError:
        elapsed = utc(moment, what) - EPOCH
    return elapsed.days * DAY + elapsed.seconds


def midnight(day: date) -> int:
    """Return the wall time at which a day begins."""
    return (day.toordinal() - _EPOCH_ORDINAL) * DAY


def date_of(wall: int) -> date:
    return date.fromordinal(wall // DAY + _EPOCH_ORDINAL)


def wall_of(moment: datetime) -> int:
    """Return what a time's own clock shows, rounded down."""
    return midnight(moment) + moment.hour * 3600 + moment.minute * 60 + moment.second


def local_time(instant: int, zone: tzinfo) -> datetime:
    if instant < 0:  # fromtimestamp refuses these on Windows
        return (EPOCH + timedelta(seconds=instant)).astimezone(zone)
    return datetime.fromtimestamp(instant, zone)


def offset_at(instant: int, zone: tzinfo) -> int:
    """Return how many seconds the zone's clock is ahead of UTC."""
    if not FIRST <= instant <= LAST:
        instant = FIRST if instant < FIRST else LAST
    local = local_time(instant, zone)
    if type(zone) is ZoneInfo:
        return int(zone.utcoffset(local).total_seconds())  # type: ignore[union-attr]
    # Other zones may ignore `fold` in utcoffset(), but their clock reading is right.
    return wall_of(local) - instant


def change_near(instant: int, zone: tzinfo) -> _Change:
    """Return the clock change within a day of `instant`: its instant, the old offset, the new.

    If there is none, the offsets are equal and the instant is long past.
    """
    find = _find_change if type(zone).__hash__ is None else _known_change
    return find(instant - instant % 3600, zone)


def _find_change(hour: int, zone: tzinfo) -> _Change:
    low, high = hour - _NEAR, hour + 3600 + _NEAR
    old, new = offset_at(low, zone), offset_at(high, zone)
    if old == new:
        return FIRST, old, new
    steps = bisect_left(range(low, high), True, key=lambda probe: offset_at(probe, zone) != old)
    return low + steps, old, new


_known_change = lru_cache(maxsize=4096)(_find_change)


def _place(wall: int, change: _Change, fold: int = 0) -> int | None:
    """Return when the clock shows `wall` (with `fold`, the last time), or `None` if never."""
    at, old, new = change
    before, after = wall - old < at, wall - new >= at
    if before and not (after and fold):
        return wall - old
    return wall - new if after else None


def enclosing_seconds(moment: datetime, zone: tzinfo, what: str) -> tuple[int, int]:
    """Return a time as an instant, rounded down and rounded up.

    A naive time is read in the zone. If the clock skips it, it lies just before the gap's end.
    """
    if not isinstance(moment, datetime):
        raise TypeError(f"{what} must be a datetime, got {moment!r}")
    if moment.utcoffset() is not None:
        instant: int | None = second_of(moment)
    else:
        wall = wall_of(moment)
        change = change_near(wall - offset_at(wall, zone), zone)
        instant = _place(wall, change, moment.fold)
    if instant is None:
        return change[0] - 1, change[0]
    return instant, instant + (moment.microsecond > 0)


def next_tick(
    search: WallSearch, zone: tzinfo, after: int, *, fixed: bool, shift: bool
) -> int | None:
    """Return the first instant past `after` at which a wall time from `search` is due.

    A `fixed` time of day is due once in a repeated hour, the first time, and with `shift` it is
    due at the end of a gap that skips it. Any other is due whenever the clock shows it.
    """
    shift = shift and fixed
    for _ in range(_MAX_GAPS):
        at, old, new = change_near(after, zone)
        if after < at:
            wall = search(after + old)
            if wall is not None and wall < at + old:
                return wall - old
            if wall is not None and wall < at + new and shift:
                return at
            after = at - 1
        wall = search(max(after + new, at + old - 1) if fixed else after + new)
        if wall is None or wall > LAST:
            return None
        if wall - new <= after + _NEAR and old == new:
            return wall - new
        change = change_near(wall - new, zone)
        if change[0] == at and old != new:
            return wall - new
        if (tick := _place(wall, change)) is not None:
            return tick
        after = change[0] - 1
    raise ValueError(
        f"the schedule never fires in {zone}: a clock change skips its time {_MAX_GAPS} times "
        "in a row; choose another hour, or a fixed time with nonexistent='shift'"
    )


def end_of_day(day: date, zone: tzinfo, since: int = FIRST) -> int:
    """Return the last instant, from `since` on, before the zone's clock shows a later date."""
    tomorrow = midnight(day) + DAY
    since = max(since, tomorrow - 3 * DAY)
    begins = next_tick(lambda wall: max(wall + 1, tomorrow), zone, since, fixed=False, shift=False)
    return LAST if begins is None else begins - 1
