"""The built-in schedules as JSON, and back."""

import json
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from typing import Any
from zoneinfo import ZoneInfo

from anytick._stores.rows.text import to_json
from anytick.schedules import (
    After,
    AnySchedule,
    At,
    CalendarSchedule,
    CronSchedule,
    Every,
    FixedDelay,
    FixedRate,
    Manual,
    SolarSchedule,
)

_CIVIL = ("zone", "start", "end", "exclude", "nonexistent")
# Each kind's class, and the attributes that its constructor takes under the same names.
_KINDS: dict[str, tuple[Any, tuple[str, ...]]] = {
    "after": (After, ("delay",)),
    "at": (At, ("when",)),
    "every": (Every, ("interval", "start")),
    "fixed_rate": (FixedRate, ("interval", "initial_delay")),
    "fixed_delay": (FixedDelay, ("interval", "initial_delay")),
    "manual": (Manual, ()),
    "cron": (CronSchedule, ("expression", *_CIVIL)),
    "rrule": (CalendarSchedule, ("rule", *_CIVIL)),
    "solar": (SolarSchedule, ("event", "latitude", "longitude", "offset", *_CIVIL)),
}
_KIND_OF = {cls: kind for kind, (cls, _) in _KINDS.items()}


def dump_schedule(schedule: AnySchedule) -> dict[str, Any]:
    """Return a schedule as JSON data. `TypeError` says why one cannot be stored."""
    kind = _KIND_OF.get(type(schedule))
    if kind is None:
        raise TypeError(
            f"a {type(schedule).__name__} cannot be stored, as the store holds no code; use "
            f"{', '.join(cls.__name__ for cls in _KIND_OF)}, or declare the job in code"
        )
    data = {"kind": kind}
    for name in _KINDS[kind][1]:
        if (value := getattr(schedule, name)) is not None and value != "shift":
            data[name] = _dump(name, value)
    return data


def load_schedule(data: dict[str, Any]) -> AnySchedule:
    """The reverse of `dump_schedule`. It raises if this release cannot read the data."""
    return _load_text(to_json(data))


@lru_cache(maxsize=4096)
def _load_text(text: str) -> AnySchedule:
    data = json.loads(text)
    cls = _KINDS[data.pop("kind")][0]
    schedule: AnySchedule = cls(**{name: _load(name, value) for name, value in data.items()})
    return schedule


def _dump(name: str, value: Any) -> Any:
    if name == "zone":
        return _dump_zone(value)
    if name == "exclude":
        if type(value) not in (set, frozenset, list, tuple):
            raise TypeError(
                f"exclude must be a set of dates to be stored, got a {type(value).__name__}; "
                "list the days, as in set(holidays.DE(years=range(2027, 2040)))"
            )
        return sorted({day.isoformat() for day in value})
    if isinstance(value, datetime) and (key := getattr(value.tzinfo, "key", None)):
        return f"{value.isoformat()}[{key}]"
    return value.isoformat() if isinstance(value, date) else value


def _load(name: str, value: Any) -> Any:
    if name == "zone":
        return value if isinstance(value, str) else timezone(timedelta(seconds=value))
    if name == "exclude":
        return frozenset(map(date.fromisoformat, value))
    if name not in ("when", "start", "end") or not isinstance(value, str):
        return value
    if "T" not in value:
        return date.fromisoformat(value)
    text, _, key = value.rstrip("]").partition("[")
    moment = datetime.fromisoformat(text)
    if not key:
        return moment
    zoned = moment.replace(tzinfo=ZoneInfo(key))
    return zoned if zoned.utcoffset() == moment.utcoffset() else zoned.replace(fold=1)


def _dump_zone(zone: tzinfo) -> str | float:
    if zone == UTC:
        return "UTC"
    if isinstance(zone, ZoneInfo) and zone.key:
        return zone.key
    # Only a zone that never changes has an offset without a date.
    if (offset := zone.utcoffset(None)) is not None:
        return offset.total_seconds()
    raise TypeError(
        f"the zone {zone!r} cannot be stored; give an IANA name such as 'Europe/Berlin', or a "
        "datetime.timezone"
    )
