"""A job's options: as users write them, and as checked values."""

import inspect
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import tzinfo
from typing import Any, Literal, NamedTuple, Protocol, TypedDict, runtime_checkable

from anytick._base.clock import backoff
from anytick._base.errors import RunLost
from anytick._base.values import Duration, count, hint, identifier, seconds
from anytick.schedules import (
    AnySchedule,
    CronExpression,
    CronSchedule,
    FixedDelay,
    FixedRate,
    Manual,
)
from anytick.schedules._zones import as_zone

Overlap = Literal["skip", "wait", "replace"]
ExecutorName = Literal["thread", "process", "inline"]
type _Errors = type[BaseException] | tuple[type[BaseException], ...]


@runtime_checkable
class TaskExecutor(Protocol):
    """Decides where a job's callable runs."""

    async def run(self, call: Callable[[], Any], /) -> Any:
        """Run the bound callable, which may be sync or async, and return its result."""


@dataclass(frozen=True, slots=True, init=False)
class Retry:
    """Repeat a failed or timed-out attempt, up to `attempts` in all, with growing pauses.

    Args:
        attempts: How many, the first included.
        delay: The pause after the first failure.
        factor: By how much each pause is longer than the one before; at least 1.
        max_delay: The longest pause. By default it is a minute, or 60 times a `delay` of a
            minute or more.
        on: The exceptions that are tried again. Name `RunLost` to repeat a locked run whose
            process died.

    Raises:
        TypeError, ValueError: An argument is of the wrong type or out of range.
    """

    attempts: int
    delay: float
    factor: float
    max_delay: float
    on: _Errors

    def __init__(
        self,
        attempts: int,
        delay: Duration = 1,
        factor: float = 2,
        max_delay: Duration | None = None,
        on: _Errors = Exception,
    ) -> None:
        if not isinstance(factor, int | float):
            raise TypeError(f"factor must be a number, got {factor!r}")
        if not 1 <= factor < math.inf:
            raise ValueError(f"factor must be finite and at least 1, got {factor!r}")
        for kind in on if isinstance(on, tuple) else (on,):
            if not (isinstance(kind, type) and issubclass(kind, BaseException)):
                raise TypeError(f"on must be an exception class or a tuple of them, got {on!r}")
        object.__setattr__(self, "attempts", count(attempts, "attempts"))
        object.__setattr__(self, "delay", seconds(delay, "delay"))
        object.__setattr__(self, "factor", factor)
        if max_delay is None:
            max_delay = 60 if self.delay < 60 else min(60 * self.delay, 1e300)
        object.__setattr__(self, "max_delay", seconds(max_delay, "max_delay"))
        object.__setattr__(self, "on", on)

    def covers(self, error: BaseException, attempt: int) -> bool:
        """Whether another attempt follows, when number `attempt` has failed with `error`."""
        return attempt < self.attempts and isinstance(error, self.on)

    @property
    def covers_lost(self) -> bool:
        """Whether `on` names `RunLost` itself. A run that was lost may have succeeded."""
        return RunLost in (self.on if isinstance(self.on, tuple) else (self.on,))

    def pause_after(self, attempt: int) -> float:
        """The seconds between the failure of number `attempt` and the next."""
        return backoff(attempt, self.delay, self.factor, self.max_delay)


class CommonOptions(TypedDict, total=False):
    cron: str | CronExpression | None
    fixed_rate: Duration | None
    fixed_delay: Duration | None
    initial_delay: Duration
    zone: str | tzinfo | None
    name: str | None
    concurrent: float
    overlap: Overlap | None
    lock: bool | str | None
    lock_ttl: Duration | None
    lock_renew: bool | None
    catch_up: bool | None
    timeout: Duration | None
    retry: Retry | int | None
    jitter: Duration | None
    max_lateness: Duration | None
    executor: TaskExecutor | ExecutorName | None
    labels: Iterable[str] | None


class JobOptions(CommonOptions, total=False):
    """The keyword arguments of `@scheduled` and `Scheduler.add`."""

    schedule: AnySchedule | None
    manual: bool


class Options(NamedTuple):
    """A job's options apart from its schedule, checked, with durations in seconds."""

    name: str | None = None
    concurrent: float = 1
    overlap: Overlap | None = None
    lock: Literal[True] | str | None = None
    lock_ttl: float | None = None
    lock_renew: bool | None = None
    catch_up: bool | None = None
    timeout: float | None = None
    retry: Retry | None = None
    jitter: float | None = None
    max_lateness: float | None = None
    executor: TaskExecutor | ExecutorName | None = None
    labels: frozenset[str] = frozenset()


DEFAULTS = Options()


class Declaration(NamedTuple):
    """All that makes a callable a job."""

    schedule: AnySchedule
    options: Options


def declare(given: JobOptions) -> Declaration:
    """Check what a user wrote. `None` stands for an option's default."""
    values: dict[str, Any] = {}
    for key, value in given.items():
        if key not in _KEYS:
            raise TypeError(f"unknown job option {key!r}; {hint(key, sorted(_KEYS))}")
        if value is not None and key in _CHECKS:
            values[key] = _CHECKS[key](value, key)
    options = Options(**values) if values else DEFAULTS
    if values and options.lock is None:
        for key in ("lock_ttl", "lock_renew", "catch_up"):
            if values.get(key):
                raise ValueError(f"{key}={values[key]!r} needs a lock; add lock=True")
    elif options.concurrent > 1:
        raise ValueError(
            f"concurrent={options.concurrent} cannot go with lock, which has one holder; "
            "drop one of the two"
        )
    return Declaration(check_schedule(_schedule(given), options), options)


def check_schedule(schedule: AnySchedule, options: Options = DEFAULTS) -> AnySchedule:
    """Return `schedule`, if it is one and suits the options."""
    if isinstance(schedule, type) or not (
        hasattr(schedule, "next_after")
        or (hasattr(schedule, "next_deadline") and hasattr(schedule, "repeating"))
    ):
        raise TypeError(
            f"{schedule!r} is not a schedule; pass one such as Every(60) or "
            "CronSchedule('0 2 * * *'), or an object with `repeating` and next_deadline(), "
            "or with next_after()"
        )
    if isinstance(schedule, FixedDelay) and (options.concurrent > 1 or options.overlap):
        option = "overlap" if options.overlap else "concurrent"
        raise ValueError(
            f"{option}={getattr(options, option)!r} cannot go with fixed_delay, whose runs never "
            "overlap; drop it, or use fixed_rate"
        )
    return schedule


def check_keywords(fn: Callable[..., Any], keywords: dict[str, Any]) -> None:
    """Refuse a job's option that is passed on to a function which has no such parameter."""
    for key in _KEYS.intersection(keywords):
        try:
            inspect.signature(fn, follow_wrapped=False).bind_partial(**{key: None})
        except ValueError:  # a built-in without a signature
            return
        except TypeError:
            raise TypeError(
                f"{key}= would be passed on to the function, which does not take it; for a job's "
                f"options, use add(fn, schedule=..., {key}=...)"
            ) from None


def check_executor(value: Any, what: str) -> Any:
    if isinstance(value, str):
        return _one_of(value, what, ("thread", "process", "inline"))
    if isinstance(value, type) or not callable(getattr(value, "run", None)):
        raise TypeError(
            f"{what} must be 'thread', 'process', 'inline' or an object with "
            f"`async def run(call)`, such as ThreadPoolTaskExecutor(8); got {value!r}"
        )
    return value


def check_flag(value: bool, what: str) -> bool:
    if not isinstance(value, bool):
        raise TypeError(f"{what} must be True or False, got {value!r}")
    return value


def _schedule(given: JobOptions) -> AnySchedule:
    kinds = [kind for kind in _KINDS if given.get(kind) is not None]
    if (manual := given.get("manual")) is not None and check_flag(manual, "manual"):
        kinds.append("manual")
    if len(kinds) != 1:
        raise ValueError(
            "a job needs exactly one of cron=, fixed_rate=, fixed_delay=, schedule= and "
            f"manual=True; got {' and '.join(kinds) or 'none'}"
        )
    value: Any = Manual() if manual else given.get(kinds[0])
    zone = given.get("zone")
    delay = seconds(delay, "initial_delay") if (delay := given.get("initial_delay")) else 0.0
    if kinds[0] == "cron":
        return CronSchedule(value, zone)
    if zone is not None:
        as_zone(zone)
    if kinds[0] in ("fixed_rate", "fixed_delay"):
        return (FixedRate if kinds[0] == "fixed_rate" else FixedDelay)(value, delay)
    # Ignoring either would run the job at a time that its author did not mean.
    if zone is not None and hasattr(value, "next_after"):
        raise ValueError(f"zone={zone!r} applies to cron= only; give the zone to the schedule")
    if delay and not hasattr(value, "next_after"):
        raise ValueError(
            f"initial_delay={delay!r} applies to fixed_rate= and fixed_delay= only; "
            "give the delay to the schedule, as in Every(60, start=5)"
        )
    schedule: AnySchedule = value
    return schedule


def _one_of(value: str, what: str, known: tuple[str, ...]) -> str:
    if value not in known:
        raise ValueError(f"unknown {what} {value!r}; {hint(str(value), known)}")
    return value


def _lock(value: bool | str, what: str) -> Literal[True] | str | None:
    if isinstance(value, bool):
        return value or None
    if not isinstance(value, str):
        raise TypeError(
            f"a job's lock must be True or a name, got a {type(value).__name__}; "
            "a provider goes in open_scheduler(lock=...)"
        )
    if "://" in value:
        raise ValueError(
            f"a job's lock must be True or a name, got a {value.partition('://')[0]}:// URL; "
            "write lock=True here, and open_scheduler(lock=URL) for several processes "
            "or lock='memory' for one"
        )
    return identifier(value, what)


def _labels(value: Iterable[str], what: str) -> frozenset[str]:
    if not isinstance(value, Iterable):
        raise TypeError(f"{what} must be a set of strings, got {value!r}")
    labels = [value] if isinstance(value, str) else value
    return frozenset(identifier(label, "a label") for label in labels)


def _positive(value: Duration, what: str) -> float:
    return seconds(value, what, positive=True)


_KINDS = ("cron", "fixed_rate", "fixed_delay", "schedule")
_KEYS = JobOptions.__optional_keys__
_CHECKS: dict[str, Callable[[Any, str], object]] = {
    "name": identifier,
    "concurrent": lambda value, what: value if value == math.inf else count(value, what),
    "overlap": lambda value, what: _one_of(value, what, ("skip", "wait", "replace")),
    "lock": _lock,
    "lock_ttl": _positive,
    "lock_renew": check_flag,
    "catch_up": check_flag,
    "timeout": _positive,
    "retry": lambda value, _: value if isinstance(value, Retry) else Retry(count(value, "retry")),
    "jitter": seconds,
    "max_lateness": _positive,
    "executor": check_executor,
    "labels": _labels,
}
