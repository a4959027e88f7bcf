"""Checks for the plain values that users hand in."""

import math
from datetime import UTC, datetime, timedelta
from typing import TypeAlias

Duration: TypeAlias = float | timedelta


def seconds(value: Duration, what: str, *, positive: bool = False, signed: bool = False) -> float:
    """Return a duration in seconds, or raise an error that calls it `what`."""
    if type(value) is float or type(value) is int:
        result = value
    elif isinstance(value, timedelta):
        result = value.total_seconds()
    elif isinstance(value, bool) or not hasattr(value, "__float__"):
        raise TypeError(
            f"{what} must be a number of seconds or a timedelta, got {value!r}; "
            "write, say, 90 or timedelta(minutes=5)"
        )
    else:
        result = float(value)
    if 0 < result < math.inf or (result == 0 and not positive):
        return result
    if signed and math.isfinite(result):
        return result
    rule = "" if signed else " and above zero" if positive else " and not negative"
    raise ValueError(f"{what} must be finite{rule}, got {value!r}; write, say, 90 for 90 seconds")


def utc(value: datetime, what: str) -> datetime:
    """Return an aware time in UTC, where comparing and subtracting ignore clock changes."""
    if not isinstance(value, datetime):
        raise TypeError(f"{what} must be an aware datetime, got {value!r}")
    if value.utcoffset() is None:
        raise ValueError(
            f"{what} must be an aware datetime, got the naive {value.isoformat()}; "
            "give it a tzinfo, such as datetime.UTC or ZoneInfo('Europe/Berlin')"
        )
    return value.astimezone(UTC)
