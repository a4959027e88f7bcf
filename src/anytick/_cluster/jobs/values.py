"""One value to JSON and back, by its type hint. What would not come back equal is refused."""

import dataclasses
import math
from collections import deque
from collections.abc import Iterable, Iterator
from datetime import datetime
from functools import cached_property
from typing import Any
from zoneinfo import ZoneInfo

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError
from pydantic_core import from_json, to_json

Zones = dict[str, str]
"""The IANA zone of each zoned time, by its ISO form. JSON alone would keep only the offset."""

_CONFIG = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")
_SCALARS = (int, str, bool, float, type(None))
_COLLECTIONS = (list, tuple, set, frozenset, deque)


class Misfit(TypeError, ValueError):
    """A value does not suit its hint. The text says why, and does not quote the value."""


class ValueCodec:
    def __init__(self, hint: Any) -> None:
        self._hint = hint
        self.plain: tuple[type, ...] = (
            _SCALARS if hint is Any else (hint,) if hint in _SCALARS else ()
        )
        """The types that are their own JSON form, and so need no call of pydantic."""

    @cached_property
    def _adapter(self) -> TypeAdapter[Any]:
        # In a tuple, since pydantic takes no configuration for a bare model or dataclass.
        return TypeAdapter(tuple[self._hint], config=_CONFIG)  # type: ignore[name-defined]

    def dump(self, value: Any, zones: Zones) -> Any:
        """Return the JSON form of `value`, and add the zones of its times to `zones`."""
        if type(value) in self.plain:
            if type(value) is float and not math.isfinite(value):
                raise Misfit(f"JSON has no {value}")
            return value
        if self._hint is Any:
            return _check_json(value)
        try:
            text = self._adapter.dump_json((value,), round_trip=True, by_alias=True, warnings=False)
            for part in _walk(value):
                if isinstance(part, datetime) and (key := getattr(part.tzinfo, "key", None)):
                    zones[part.isoformat()] = key
            data = from_json(text, allow_inf_nan=False)[0]
            copy = self.load(data, zones)
            same = bool(copy == value)
        except Misfit:
            raise
        except Exception as error:  # a model's own serialiser or `==` may raise anything
            raise Misfit(
                f"a {type(value).__name__} cannot be written as JSON for the hint "
                f"{self._shown()} ({_first_line(error)}); pass an id or plain data in its place"
            ) from error
        if not same:
            raise Misfit(
                f"a {type(value).__name__} would not come back equal by the hint {self._shown()}; "
                "make the hint exact, and leave out secrets and NaN"
            )
        return data

    def load(self, data: Any, zones: Zones | None) -> Any:
        if type(data) in self.plain or self._hint is Any:
            return data
        try:
            (value,) = self._adapter.validate_json(to_json((data,)), by_name=True)
            return _rezone(value, zones) if zones else value
        except ValidationError as errors:
            error = errors.errors()[0]
            where = "".join(f"[{step!r}]" for step in error["loc"][1:])
            problem = f"{where}: {error['msg']}" if where else error["msg"]
            raise Misfit(f"it does not fit the hint {self._shown()} ({problem})") from None
        except Exception as error:
            raise Misfit(f"it cannot be read as {self._shown()} ({_first_line(error)})") from error

    def _shown(self) -> str:
        return self._hint.__name__ if isinstance(self._hint, type) else str(self._hint)


def _check_json(value: Any) -> Any:
    """Without a hint, only what JSON itself has comes back as it was."""
    try:
        for part in _walk(value):
            kind = type(part)
            if kind is float and not math.isfinite(part):
                raise Misfit(f"JSON has no {part}")
            if kind is dict and any(type(key) is not str for key in part):
                raise Misfit("its keys would come back as strings; add a type hint")
            if kind not in _SCALARS and kind is not list and kind is not dict:
                raise Misfit(
                    f"a {kind.__name__} would not come back as one without a type hint; add one "
                    "whose names can be found at run time"
                )
    except RecursionError:
        raise Misfit("it contains itself, or is nested too deeply") from None
    try:
        return from_json(to_json((value,)))[0]
    except Exception as error:
        raise Misfit(f"it cannot be written as JSON ({_first_line(error)})") from error


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0].partition(". ")[0][:200]


def _fields(value: Any) -> Iterable[str]:
    if isinstance(value, BaseModel):
        return type(value).model_fields
    if dataclasses.is_dataclass(value):
        return [field.name for field in dataclasses.fields(value)]
    return ()


def _walk(value: Any) -> Iterator[Any]:
    """Yield a value and all that it contains."""
    yield value
    parts: Iterable[Any]
    if isinstance(value, dict):
        parts = (*value, *value.values())
    elif isinstance(value, _COLLECTIONS):
        parts = value
    else:
        parts = [getattr(value, name) for name in _fields(value)]
    for part in parts:
        if type(part) is not str and type(part) is not int:
            yield from _walk(part)


def _rezone(value: Any, zones: Zones) -> Any:
    """Give the times in a newly loaded value their zones back."""
    if isinstance(value, datetime):
        if (key := zones.get(value.isoformat())) is None:
            return value
        for fold in (0, 1):
            zoned = value.replace(tzinfo=ZoneInfo(key), fold=fold)
            if zoned.utcoffset() == value.utcoffset():
                return zoned
        return value.astimezone(ZoneInfo(key))  # the zone's rules have changed since
    if isinstance(value, dict):
        items = [(_rezone(key, zones), _rezone(item, zones)) for key, item in value.items()]
        value.clear()
        value.update(dict(items))
    elif isinstance(value, _COLLECTIONS):
        return getattr(value, "_make", type(value))(_rezone(item, zones) for item in value)
    else:
        for name in _fields(value):
            object.__setattr__(value, name, _rezone(getattr(value, name), zones))
    return value
