"""Adding, swapping and removing jobs, so that a refused change leaves no trace."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any
from weakref import WeakValueDictionary

from anytick._api.declare import Found
from anytick._base.callables import check_no_arguments, check_own_name
from anytick._base.values import identifier
from anytick._cluster.ticks.claim_request import lock_name
from anytick._cluster.ticks.claims import Claims
from anytick._cluster.ticks.exclusion import Exclusion
from anytick._engine.engine import Engine
from anytick._engine.states import Reach
from anytick._model.cadence import Cadence, cadence_of
from anytick._model.job import Job, RepeatingJob, ScheduledJob
from anytick._model.options import Declaration, Options, check_schedule
from anytick._model.outcomes import SkipReason
from anytick.schedules import After, AnySchedule, Manual


class Registry:
    def __init__(
        self, engine: Engine, locks: Claims | Exclusion | None, cancel: Callable[[Job], bool]
    ) -> None:
        self.paused = 0
        """The pauses that new jobs start out with."""
        self.on_change: list[Callable[[Job], None]] = []
        """Called when a job is added, replaced or rescheduled, before its first tick."""
        self.on_cancel: list[Callable[[Job], None]] = []
        self._cancel = cancel
        self._engine = engine
        self._jobs = engine.jobs
        self._locks = locks
        self._claims = locks if isinstance(locks, Claims) else None
        self._discovered: WeakValueDictionary[object, Job] = WeakValueDictionary()

    def is_active(self, job: Job) -> bool:
        return self._jobs.timers.jobs.get(job.id) is job

    def schedule(
        self, name: str, fn: Callable[..., Any], args: tuple[Any, ...], declaration: Declaration
    ) -> Job:
        """Register a job that nothing refers to by name."""
        job = self._make(name, fn, args, declaration)
        self._enter(job, self._jobs.first(job._cadence))
        return job

    def add(
        self, name: str, fn: Callable[..., Any], declaration: Declaration, replace: bool
    ) -> Job:
        options = declaration.options
        name = options.name or name
        check_no_arguments(fn, name)
        if options.lock is not None:
            self._check_lock(name, fn, options)
        if replace and options.name is None:
            raise ValueError("replace=True needs the name of the job to replace; add name='...'")
        old, is_unique = self._jobs.names.get(name), _is_unique(options)
        if is_unique and old is not None and not replace and _is_unique(old._options):
            raise ValueError(
                f"there is already a job called {name!r}; choose another name=, or swap the job "
                "with scheduler.add(..., name=..., replace=True)"
            )
        job = self._make(name, fn, (), declaration)
        if old is not None and replace:
            self._swap(old, job)
        else:
            self._enter(job, self._jobs.first(job._cadence))
        if job._fn is not None and (old is None or is_unique):
            self._jobs.names[name] = job
        return job

    def discover(self, found: Iterable[Found]) -> int:
        added: list[Job] = []
        try:
            for key, fn, name, marks, _ in found:
                for index, declaration in enumerate(marks):
                    known = self._discovered.get((key, index))
                    if known is None or known._fn is None:
                        added.append(self.add(name, fn, declaration, replace=False))
                        self._discovered[key, index] = added[-1]
        except BaseException:
            for job in added:
                self._withdraw(job, for_all=False)  # a failed start must not cost an owed tick
            raise
        return len(added)

    def cancel(self, job: Job) -> None:
        self._withdraw(job, for_all=True)
        for callback in self.on_cancel:
            callback(job)

    def _withdraw(self, job: Job, *, for_all: bool) -> None:
        if self._claims is not None and job._options.lock is not None:
            self._claims.ledgers.close(job, for_all=for_all)
        slots = self._jobs.slots.get(job.id)
        self._jobs.retire(job)
        job._abort()
        for life in slots.unstarted() if slots else ():
            life.stop(SkipReason.CANCELLED, Reach.UNSTARTED)

    def pause(self, job: Job, kind: int) -> None:
        """`kind` is `PAUSED_HERE` or `PAUSED_IN_STORE`."""
        job._paused |= kind
        self._jobs.stop_ticks(job, SkipReason.PAUSED)

    def resume(self, job: Job, kind: int) -> None:
        job._paused &= ~kind

    def reschedule(self, job: Job, schedule: AnySchedule) -> None:
        cadence = self._cadence(check_schedule(schedule, job._options), job._options)
        if cadence.repeating and isinstance(job, ScheduledJob):
            raise ValueError(
                f"job {job.name!r} is a one-off, and cannot take the repeating {schedule!r}; "
                "cancel it and add a new job"
            )
        first = self._jobs.first(cadence)
        cadence.ordinal = job._cadence.ordinal
        job._schedule, job._cadence = schedule, cadence
        self._begin(job, first)
        self._jobs.stop_ticks(job, SkipReason.CANCELLED)

    def _make(
        self, name: str, fn: Callable[..., Any], args: tuple[Any, ...], declaration: Declaration
    ) -> Job:
        schedule, options = declaration
        cadence = self._cadence(schedule, options)
        kind = RepeatingJob if cadence.repeating else ScheduledJob
        job: Job = kind(name, fn, args, schedule, cadence, options)
        job._paused = self.paused
        return job

    def _cadence(self, schedule: AnySchedule, options: Options) -> Cadence:
        timers, claims = self._jobs.timers, self._claims
        store = claims.client.timeline if claims and options.lock is not None else None
        cadence = cadence_of(schedule, timers.loop, timers.wall, store)
        cadence.cancel = self._cancel
        return cadence

    def _enter(self, job: Job, first: float | None) -> None:
        self._activate(job)
        if job._options.jitter and not (self._claims and job._options.lock):
            with suppress(Exception):  # a failing schedule is reported when its tick fires
                first = self._jobs.window(job, self._jobs.now(job._cadence)) or first
        self._begin(job, first)

    def _activate(self, job: Job) -> None:
        others = self._jobs.enter(job)
        if not _is_unique(job._options):
            job._cadence.ordinal = others
        if job._options.executor is not None:
            self._engine.executors.hold(job._options.executor)

    def _begin(self, job: Job, first: float | None) -> None:
        claims, cadence, ledger = self._claims, job._cadence, None
        self._changed(job)
        if claims is not None and job._options.lock is not None:
            ledger = claims.ledgers.open(job)
            if lock_name(job) != job.name:
                claims.shared.add(lock_name(job))
            cadence.stagger = 0 if cadence.gap is None else claims.stagger(lock_name(job))
        if isinstance(cadence.schedule, Manual):
            self._jobs.disarm(job)
        elif ledger and cadence.gap == 0 and cadence.repeating:
            ledger.arm_first()
        else:
            self._jobs.arm(job, first)
        if first is None:
            job._abort()
        if ledger:
            ledger.join()

    def _swap(self, old: Job, new: Job) -> None:
        same = old.schedule == new.schedule and old._options.lock == new._options.lock
        same = same and not isinstance(new.schedule, After)  # it counts afresh, as a debounce
        first = old._due if same else self._jobs.first(new._cadence)
        new._paused = old._paused
        self._activate(new)
        slots = self._jobs.slots_of(old)
        self._jobs.retire(old)
        old._abort()
        self._jobs.slots[new.id], slots.job = slots, new
        slots.limiter.total_tokens = new._options.concurrent
        if same:
            new._cadence = old._cadence
            self._changed(new)
            if self._claims is not None and new._options.lock is not None:
                self._claims.ledgers.by_name[new.name].follow(new)
            if first is not None:
                self._jobs.arm(new, first)
            for life in slots.unstarted():
                if life.tick.manual or life.tick.cadence is new._cadence:
                    life.adopt(new)
        else:
            if self._claims is not None:
                self._claims.ledgers.close(old)
            self._begin(new, first)
            self._jobs.stop_ticks(new, SkipReason.CANCELLED)
        slots.admit_waiting()

    def _changed(self, job: Job) -> None:
        for callback in self.on_change:
            callback(job)

    def _check_lock(self, name: str, fn: Callable[..., Any], options: Options) -> None:
        if self._locks is None:
            raise ValueError(
                f"job {name!r} has a lock, but the scheduler has no provider; pass "
                "open_scheduler(lock='memory') for one process, or for several a URL such as "
                "lock='redis://host' or lock='sqlite:///locks.db'"
            )
        if options.name is None:
            check_own_name(fn, name)
        identifier(name, "a locked job's name")
        if self._claims is None and (options.lock_renew or options.catch_up):
            raise ValueError(
                f"job {name!r} uses {'catch_up' if options.catch_up else 'lock_renew'}, which "
                "try_acquire() and release() cannot give; use a built-in provider, or subclass "
                "anytick.locks.LockStore"
            )


def _is_unique(options: Options) -> bool:
    return options.name is not None or options.lock is not None
