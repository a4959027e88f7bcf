"""The calls that add jobs to a scheduler."""

from collections.abc import Awaitable, Callable
from datetime import datetime
from functools import partial
from threading import get_ident
from typing import Any, Literal, Never, Protocol, Unpack, cast, overload

from anytick._api.declare import refuse_positional
from anytick._api.registry import Registry
from anytick._base.callables import name_of
from anytick._base.errors import SchedulerClosed, UsageError
from anytick._base.portal import Portal
from anytick._base.values import Duration, seconds
from anytick._engine.engine import Engine
from anytick._engine.life import Life
from anytick._model.cadence import Cadence
from anytick._model.job import Job, RepeatingJob, ScheduledJob
from anytick._model.options import (
    DEFAULTS,
    CommonOptions,
    Declaration,
    JobOptions,
    check_keywords,
    check_schedule,
    declare,
)
from anytick._model.run import Tick
from anytick.schedules import After, AnySchedule, At, Every


class _Once(Protocol):
    @property
    def repeating(self) -> Literal[False]: ...


class Scheduling:
    """Each call raises `SchedulerClosed` once the scheduler has closed."""

    def __init__(self, engine: Engine, registry: Registry) -> None:
        self._engine = engine
        self._jobs = engine.jobs
        self._time = engine.time
        self._registry = registry
        self._thread: int | None = get_ident()
        self._portal = Portal(engine)
        self._once = Cadence(After(0), engine.jobs.timers.loop)  # shared by all plain timers

    @overload
    def add[T](
        self,
        fn: Callable[[], Awaitable[T]],
        /,
        *,
        schedule: _Once,
        replace: bool = False,
        **options: Unpack[CommonOptions],
    ) -> ScheduledJob[T]: ...
    @overload
    def add[T](
        self,
        fn: Callable[[], T],
        /,
        *,
        schedule: _Once,
        replace: bool = False,
        **options: Unpack[CommonOptions],
    ) -> ScheduledJob[T]: ...
    @overload
    def add(
        self, fn: Callable[[], object], /, *, replace: bool = False, **options: Unpack[JobOptions]
    ) -> RepeatingJob: ...
    def add(self, fn: Callable[[], object], /, *, replace: bool = False, **options: Any) -> Job:
        """Add a job. With `replace`, it takes over the runs and record of the one of its name.

        Args:
            fn: A sync or async callable that needs no argument.
            replace: Swap the job that has the same `name`, if there is one.
            options: As for `@scheduled`.

        Raises:
            TypeError, ValueError: An option is wrong, the name is taken, or `fn` cannot be a job.
        """
        name = name_of(fn)
        self._check_open(name)
        return self._registry.add(name, fn, declare(options), replace)  # type: ignore[arg-type]

    def scheduled[F: Callable[..., Any]](
        self, *misused: Never, replace: bool = False, **options: Unpack[JobOptions]
    ) -> Callable[[F], F]:
        """`add` as a decorator, with its `replace` and `options`. It returns the function."""
        refuse_positional(misused)
        declare(options)

        def register(fn: F) -> F:
            self.add(fn, replace=replace, **options)
            return fn

        return register

    @overload
    def call_later[**P, T](
        self, delay: Duration, fn: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> ScheduledJob[T]: ...
    @overload
    def call_later[**P, T](
        self, delay: Duration, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> ScheduledJob[T]: ...
    def call_later(self, delay: Duration, fn: Any, /, *args: Any, **kwargs: Any) -> Job:
        """Call `fn` once, after `delay`.

        Args:
            delay: Seconds or a `timedelta`.
            fn: A sync or async callable, which is given `args` and `kwargs`.

        Raises:
            TypeError, ValueError: The delay is negative or not finite, or `fn` cannot be a job.
        """
        name = name_of(fn)
        self._check_open(name)
        job = self._timer(name, fn, args, kwargs, delay := seconds(delay, "delay"))
        job._paused = self._registry.paused
        self._jobs.enter(job)
        self._jobs.arm(job, self._time() + delay)
        return job

    @overload
    def call_at[**P, T](
        self, when: datetime, fn: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> ScheduledJob[T]: ...
    @overload
    def call_at[**P, T](
        self, when: datetime, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> ScheduledJob[T]: ...
    def call_at(self, when: datetime, fn: Any, /, *args: Any, **kwargs: Any) -> Job:
        """Call `fn` once, at an aware time. A past time means now.

        Raises:
            TypeError, ValueError: `when` is naive, or `fn` cannot be a job.
        """
        return self._schedule(At(when), fn, args, kwargs)

    def call_every[**P](
        self, interval: Duration, fn: Callable[P, object], /, *args: P.args, **kwargs: P.kwargs
    ) -> RepeatingJob:
        """Call `fn` on a fixed grid, starting one interval from now.

        Raises:
            TypeError, ValueError: `interval` is not above zero, or `fn` cannot be a job.
        """
        return cast(RepeatingJob, self._schedule(Every(interval), fn, args, kwargs))

    @overload
    def schedule[**P, T](
        self, schedule: _Once, fn: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> ScheduledJob[T]: ...
    @overload
    def schedule[**P, T](
        self, schedule: _Once, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> ScheduledJob[T]: ...
    @overload
    def schedule[**P](
        self, schedule: AnySchedule, fn: Callable[P, object], /, *args: P.args, **kwargs: P.kwargs
    ) -> RepeatingJob: ...
    def schedule(self, schedule: Any, fn: Any, /, *args: Any, **kwargs: Any) -> Job:
        """Call `fn` at each tick of `schedule`.

        Raises:
            TypeError: `schedule` is not one, or `fn` cannot be a job.
        """
        return self._schedule(check_schedule(schedule), fn, args, kwargs)

    @overload
    def submit[**P, T](
        self, fn: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> ScheduledJob[T]: ...
    @overload
    def submit[**P, T](
        self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> ScheduledJob[T]: ...
    def submit(self, fn: Any, /, *args: Any, **kwargs: Any) -> Job:
        """Run a call now. It is accepted until the drain ends, and the drain waits for it.

        Raises:
            TypeError: `fn` cannot be a job.
            SchedulerClosed: The drain has ended.
        """
        return self._submit(name_of(fn), fn, args, kwargs)

    def _timer(
        self, name: str, fn: Any, args: tuple[Any, ...], kwargs: dict[str, Any], delay: float
    ) -> ScheduledJob[Any]:
        if kwargs:
            check_keywords(fn, kwargs)
            fn = partial(fn, **kwargs)
        return ScheduledJob(name, fn, args, delay, self._once, DEFAULTS)

    def _submit(self, name: str, fn: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Job:
        if get_ident() != self._thread:
            self._check_thread()
        return self._enter(self._timer(name, fn, args, kwargs, 0))

    def _enter(self, job: Job) -> Job:
        if self._engine.ended:
            job._abort()
            raise SchedulerClosed(f"cannot submit {job.name!r}: this scheduler has drained")
        call, job._fn, job._args = job._bind(), None, ()
        Life(self._engine, job, Tick.at(self._once, self._time()), call, None).enter()
        return job

    def _schedule(
        self, schedule: AnySchedule, fn: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Job:
        name = name_of(fn)
        self._check_open(name)
        check_keywords(fn, kwargs)
        call = partial(fn, **kwargs) if kwargs else fn
        return self._registry.schedule(name, call, args, Declaration(schedule, DEFAULTS))

    def _check_open(self, what: str) -> None:
        if self._engine.closed or get_ident() != self._thread:
            self._check_thread()
            raise SchedulerClosed(f"{what!r} is refused: this scheduler has closed; open a new one")

    def _check_process(self) -> None:
        if self._engine.forked:
            raise UsageError(
                "this scheduler was opened before a fork, and runs only in the parent; open one in "
                "each worker: under gunicorn --preload, in the post_worker_init hook"
            )

    def _check_thread(self) -> None:
        if get_ident() == self._thread:
            return
        self._check_process()
        if not self._portal.closed:  # after that, there is nothing left to change
            raise UsageError(
                "a scheduler can be changed only in its event loop's thread; from another, use "
                "scheduler.blocking.method(...), or anyio.from_thread.run_sync(scheduler.method)"
            )
