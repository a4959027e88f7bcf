"""What the runs of one scheduler share, and the end of them all."""

import contextvars
import logging
import math
from collections.abc import Callable

import anyio
from anyio.abc import TaskGroup

from anytick._base.loops import asyncio_loop
from anytick._engine.executors import Executors
from anytick._engine.jobs import JobTable
from anytick._engine.life import Life
from anytick._engine.limits import Limit
from anytick._engine.reports import ErrorHandler, Reports
from anytick._engine.states import Permit, Reach, State
from anytick._engine.watchdog import Watchdog
from anytick._model.events import logger
from anytick._model.job import Job
from anytick._model.options import TaskExecutor
from anytick._model.outcomes import SkipReason

_EXECUTOR_EXIT = 2
"""The least time that executors have to exit, however little of the drain is left."""


class Engine:
    permit_for: Callable[[Life], Permit]
    """Set by whatever supplies the locks."""

    def __init__(
        self,
        group: TaskGroup,
        executor: TaskExecutor,
        max_concurrent: int | None,
        on_error: ErrorHandler | None,
        enabled: bool,
    ) -> None:
        self.group = group
        self.enabled = enabled
        self.context = contextvars.copy_context()
        self.loop = asyncio_loop()
        self.reports = Reports(on_error)
        self.limit = None if max_concurrent is None else Limit(max_concurrent)
        self.executors = Executors(executor, group)
        self.jobs = JobTable(self)
        self.time = self.jobs.timers.time
        self.lives: dict[Life, None] = {}
        self.starting: list[Life] | None = None
        """While ticks are being fired, the runs that wait for their tasks."""
        self.stuck: set[Life] = set()
        """The runs that have outlived their time, or hold their job up."""
        self.watchdog = Watchdog(self)
        self.forked = False
        """Whether this is a copy in a forked child, where no loop drives it."""
        self.closed = False
        self.closing = anyio.Event()
        self.ended = False
        """Whether the drain is over or has been cut off."""
        self.interrupt: BaseException | None = None
        self.store_is_down: Callable[[], bool] = lambda: False
        self._idle: anyio.Event | None = None
        self._left = False
        self._drain_ends = -math.inf
        self._helpers: list[anyio.CancelScope] = []
        self._timers = group.create_task(self._drive(), name="anytick timers")
        self._watchdog = group.create_task(self.watchdog.run(), name="anytick watchdog")
        self.jobs.on_retire.append(self._drop_executor)

    def close(self) -> None:
        """Start no more ticks, and skip those that wait."""
        if self.closed:
            return
        self.closed = True
        self.closing.set()
        jobs = [*self.jobs.timers.jobs.values()]
        for job in jobs:
            self.jobs.retire(job)
        for life in reversed([*self.lives]):
            life.stop(SkipReason.CANCELLED, Reach.WAITING)
        going = {life.handle for life in self.lives}
        pending = [job for job in jobs if not job._cadence.repeating and job not in going]
        for job in pending:
            job._abort()
        if pending:
            logger.warning("closing cancelled %d pending one-off job(s)", len(pending))

    async def drain(self, timeout: float | None) -> None:
        self.close()
        with anyio.move_on_after(timeout) as scope:
            await self._wait_idle()
        self._drain_ends = scope.deadline
        self.cut_off(logging.ERROR, "the drain's time is up")
        await self._wait_idle()

    def cut_off(self, level: int = logging.WARNING, why: str = "its scheduler was too") -> None:
        """Cancel every run."""
        if self.ended:
            return
        self.ended = True
        self.close()
        for life in [*self.lives]:
            if State.WAITING_FOR_WORKER <= life.state < State.DONE:
                due = life.run.due.isoformat()
                logger.log(level, "job %r, due %s, is cancelled, as %s", life.job.name, due, why)
            if life in self.lives:
                life.stop(SkipReason.CANCELLED, Reach.RUNNING)

    def leave(self) -> None:
        """The block is over: the helper tasks end with the last run."""
        self.cut_off()
        self._left = True
        self._timers.cancel()
        self._watchdog.cancel()
        self.check_idle()

    def outlast(self) -> anyio.CancelScope:
        """A scope for a task that even cancelled runs need, to release their leases, say."""
        self._helpers.append(anyio.CancelScope(shield=True))
        return self._helpers[-1]

    def check_idle(self) -> None:
        if self.lives:
            return
        if self._idle is not None:
            self._idle.set()
            self._idle = None
        if self._left:
            self.executors.leave_all(max(self._drain_ends, self.time() + _EXECUTOR_EXIT))
            for scope in self._helpers:
                scope.cancel()

    def pass_on(self, interrupt: BaseException) -> None:
        """Ctrl-C has landed in a run's task, but is meant for the program."""
        self.interrupt = interrupt
        self.group.cancel_scope.cancel()

    async def _drive(self) -> None:
        try:
            await self.jobs.timers.run(self._turn)
        finally:
            self.cut_off()

    def _turn(self) -> None:
        """Admit some due ticks, then make their tasks: two short loops are quicker than one."""
        starting: list[Life] = []
        self.starting = starting
        try:
            self.jobs.timers.fire_due()
        finally:
            self.starting = None
        for life in starting:
            if life.task is None:
                life.spawn()

    async def _wait_idle(self) -> None:
        while self.lives:
            self._idle = self._idle or anyio.Event()
            await self._idle.wait()

    def _drop_executor(self, job: Job) -> None:
        if job._options.executor is not None:
            self.executors.drop(job._options.executor)
