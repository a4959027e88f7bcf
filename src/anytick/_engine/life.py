"""The life of one run: `enter` is the way in, `stop` cuts it short, and `finish` ends it."""

import asyncio
import math
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import anyio
import anyio.lowlevel

from anytick._base.callables import is_async, wrapped, wrappers
from anytick._base.errors import JobSkipped, LeaseExpired, RunLost
from anytick._engine.attempts import attempts, outcome_of, under_lease
from anytick._engine.executors import ExecutorInUse
from anytick._engine.limits import Limit
from anytick._engine.slots import Slots
from anytick._engine.states import Permit, Reach, State
from anytick._model.events import logger
from anytick._model.job import Job
from anytick._model.options import DEFAULTS
from anytick._model.outcomes import Outcome, SkipReason
from anytick._model.run import Run, Straggler, Tick, running
from anytick.schedules import FixedRate

if TYPE_CHECKING:
    from anytick._engine.engine import Engine

IDLE_RETRY = 0.1
"""The least wait of a `fixed_delay` job whose tick did not run, so that 0 cannot spin."""


class Life:
    """Only this class changes a run's state.

    Without `slots` a run waits for no limit, unless it is given a `permit` before it enters:
    then whoever made the permit has already found it a slot.
    """

    # Most runs never change these, and so are quicker to make without them.
    fence: int | None = None
    thread: Straggler | None = None
    ended: float | None = None
    on_retry: Callable[[], None] | None = None
    _is_last_word = True  # no other run will try again, so a failure goes to `on_error`
    _scope: anyio.CancelScope | None = None  # of a wait that `stop` must be able to end

    def __init__(
        self, engine: Engine, job: Job, tick: Tick, call: Callable[[], Any], slots: Slots | None
    ) -> None:
        self.engine = engine
        self.job = self.handle = job
        self.tick = tick
        self.call = call
        self.slots = slots
        self.attempt = tick.attempt
        self.state = State.NEW
        self.permit: Permit | None = None
        self.task: anyio.TaskHandle[None] | None = None
        self.started: float | None = None
        self.stopped: SkipReason | None = None
        """Why it was told to stop."""
        self._forbidden = False  # it must not start, even if its claim is granted
        self._counts_from_start = False
        self._reported = False
        self._needs_no_executor = False
        self._workers: Limit | None = None
        self._executor: ExecutorInUse | None = None
        self._run: Run | None = None

    @property
    def run(self) -> Run:
        self._run = self._run or Run(self)
        return self._run

    @property
    def too_late_at(self) -> float:
        return self.tick.start + self.tick.grace + (self.job._options.max_lateness or math.inf)

    @property
    def holds_up_others(self) -> bool:
        """Whether it has a place that other jobs' runs may be queueing for."""
        return self.engine.limit is not None or self._workers is not None

    @property
    def stuck(self) -> bool:
        return self in self.engine.stuck

    @property
    def pool(self) -> Limit | None:
        """The workers of which it has one."""
        return self._workers if self._workers and self in self._workers.holders else None

    def scheduled_job(self) -> Job | None:
        """The active job whose schedule this is a tick of, unless that has changed since."""
        job = self.slots and self.slots.job
        return job if job and job._cadence is self.tick.cadence and not self.tick.manual else None

    def enter(self, handle: Job | None = None) -> None:
        """Set out. The outcome goes to `handle`, which by default is the job."""
        self.engine.lives[self] = None
        if self.slots is None:
            return self._got_limit() if self.permit is None else self.got_slot()
        self.handle = handle or self.handle
        if self.job._options.lock is not None:
            self.permit = self.engine.permit_for(self)
        if self._is_late():
            self.finish(SkipReason.LATE)
        elif self.job._paused and not self.tick.manual:
            self.finish(SkipReason.PAUSED)
        else:
            self.state = State.WAITING_FOR_SLOT
            self.slots.admit(self)

    def enter_as_lost(self, error: RunLost, duration: float) -> None:
        """Stand in for a run whose process died `duration` after its start, to report it."""
        engine = self.engine
        engine.lives[self], self.state, self.ended = None, State.RELEASING, engine.time()
        self.started = self.ended - duration
        engine.reports.lost(self, error)

        async def report() -> None:
            running.set(self)
            try:
                self.finish(Outcome.LOST, None, error)
                if self._is_last_word:
                    await engine.reports.failed(self.run, error)
            except KeyboardInterrupt as interrupt:
                engine.pass_on(interrupt)
            finally:
                self._forget()

        self.task = engine.group.create_task(report(), context=engine.context.copy())

    def stop(self, reason: SkipReason, reach: Reach) -> None:
        """Skip the tick or cancel the run, unless it is beyond `reach`."""
        state = self.state
        if reach is Reach.WAITING:
            accepted = self.permit is None and state >= State.WAITING_FOR_WORKER
            if accepted or state >= State.STARTING:
                return
        elif reach is Reach.UNSTARTED and state >= State.RUNNING:
            return
        if state < State.CLAIMING:
            return self.finish(reason)
        if not self._forbidden:
            self.stopped, self._forbidden = reason, reach is not Reach.WAITING
        if self._scope is not None and (state < State.RUNNING or self.engine.ended):
            self._scope.cancel()
        if reach is Reach.RUNNING and (state >= State.RUNNING or self.engine.ended):
            # One whose claim is out needs a task, to give back what it may have been granted.
            (self.task or self.spawn()).cancel()

    def finish(
        self,
        ending: Outcome | SkipReason,
        result: object = None,
        error: BaseException | None = None,
    ) -> None:
        """Tell whoever waits, give up all that the run holds, and report."""
        engine, slots, handle, tick = self.engine, self.slots, self.handle, self.tick
        self.state = State.DONE
        if self.permit is not None:
            self._is_last_word = self.permit.settle(ending, result, error)
        if type(ending) is not SkipReason:
            handle._settle(result, error and outcome_of(self, error).told)
        elif handle._cadence is tick.cadence:  # else it was rescheduled, and is still to come
            if ending is SkipReason.CANCELLED:
                handle._abort()
            else:
                handle._settle(None, JobSkipped(handle.name, ending))
        if slots is not None:
            if not tick.cadence.repeating or tick.cadence.after_end:
                self._move_job_on()
            self.step_aside()
            slots.leave(self)
        elif self._workers is not None:
            self._workers.leave(self)
        if self._executor is not None:
            engine.executors.drop(self._executor.choice)
        if type(ending) is SkipReason:
            engine.reports.skipped(self.job, slots, tick, ending)
        elif (slots or engine.reports.listeners) and not self._reported:
            assert isinstance(ending, Outcome)
            engine.reports.finished(self, ending, error)
        if self.task is None:
            self._forget()

    def adopt(self, job: Job) -> None:
        """Go on as a run of `job`, which has replaced this one's before it could start."""
        self.handle = job if self.handle is self.job else self.handle
        self.job, self.call, self._run = job, job._bind(), None
        self._needs_no_executor = False

    def count_from_start(self) -> None:
        """The tick is held up, so a `fixed_rate` job's period will count from its start."""
        self._counts_from_start = isinstance(self.job._schedule, FixedRate)

    def hindrance(self) -> SkipReason:
        """What keeps the run at the store, and so displaces the ticks behind it."""
        if self.engine.store_is_down():
            return SkipReason.STORE_UNAVAILABLE
        return SkipReason.LOCKED if self.state is State.WAITING_FOR_LOCK else SkipReason.OVERLAP

    def got_slot(self) -> None:
        if self.engine.closed:
            self.finish(SkipReason.CANCELLED)
        elif self.engine.limit is None:
            self._got_limit()
        else:
            self.state = State.WAITING_FOR_LIMIT
            self.engine.limit.request(self, self._got_limit)

    def spawn(self) -> anyio.TaskHandle[None]:
        engine = self.engine
        # The task inherits its context this way too, and on trio `context=` costs more.
        self.task = engine.context.copy().run(
            engine.group.create_task, self._live(), name=self.job.name
        )
        return self.task

    def step_aside(self) -> None:
        """Let others have the run's place under the global limit, and its worker."""
        if self.engine.limit is not None:
            self.engine.limit.leave(self)
        if self._workers is not None and self.thread is None:
            self._workers.leave(self)

    async def step_in(self) -> None:
        """Wait to have them again."""
        for limit in (self.engine.limit, self._workers):
            if limit is not None:
                await limit.wait(self)

    def leave_worker(self, straggler: Straggler | None = None) -> None:
        self.thread = straggler
        if straggler is None and self._workers is not None:
            self._workers.leave(self)

    async def wait_for_lock(self, released: anyio.Event, longest: float) -> bool:
        """Pause between two claims. False if the tick should be given up."""
        if self.stopped is not None:
            return False
        self.state = State.WAITING_FOR_LOCK
        self.step_aside()
        with anyio.CancelScope(deadline=self.too_late_at) as self._scope:
            with anyio.move_on_after(longest):
                await released.wait()
            await self.step_in()
        return not self._scope.cancel_called

    async def join_thread(self) -> BaseException | None:
        """Wait for a thread that could not be cancelled, and return what it raised."""
        if (thread := self.thread) is None:
            return None
        self.engine.stuck.add(self)
        await thread.wait()
        self.engine.stuck.discard(self)
        self.leave_worker()
        if thread.error is not None and self._reported:
            logger.warning("job %r ended in its thread", self.job.name, exc_info=thread.error)
        return thread.error

    async def report_ahead(self, error: Exception) -> None:
        """Report a failure whose thread works on now, since that thread may never end."""
        if self.thread is not None and not self._reported:
            self._reported, self.ended = True, self.engine.time()
            self.engine.stuck.add(self)
            self.handle._settle(None, error)
            self.engine.reports.finished(self, outcome_of(self, error).outcome, error)
            await self.engine.reports.failed(self.run, error)

    async def next_attempt(self) -> None:
        if self._workers is not None:
            await self._workers.wait(self)
        self.attempt += 1
        if self.on_retry is not None:
            self.on_retry()

    def call_once(self) -> Any:
        if self._needs_no_executor:
            return (wrapped(self.call) if wrappers else self.call)()
        return (self._executor or self.engine.executors.default).run(self.call)

    def _is_late(self) -> bool:
        return self.job._options.max_lateness is not None and self.engine.time() > self.too_late_at

    def _got_limit(self) -> None:
        executor = self.engine.executors.default
        if (choice := self.job._options.executor) is not None:
            executor = self._executor = self.engine.executors.hold(choice)
        if is_async(self.call):
            self._needs_no_executor = executor.leaves_async_alone
            return self._got_worker()
        if executor.workers is None:
            return self._got_worker()
        self.state, self._workers = State.WAITING_FOR_WORKER, executor.workers
        executor.workers.request(self, self._got_worker)

    def _got_worker(self) -> None:
        if self.engine.closed and (self.permit or self.engine.ended):
            return self.finish(SkipReason.CANCELLED)
        if self.slots is not None:
            if self._is_late():
                return self.finish(SkipReason.LATE)
            if self._counts_from_start and (now := self.engine.jobs.count_on(self)):
                self.tick = self.tick._replace(due=now)  # what a cluster counts on from
        if self.permit is None:
            self.state = State.STARTING
            if self.engine.starting is None:
                self.spawn()
            else:
                self.engine.starting.append(self)
        else:
            self.state = State.CLAIMING
            self.permit.ask()

    def _move_job_on(self) -> None:
        """A one-off is over now, and a `fixed_delay` has waited for this to arm its next tick."""
        if (job := self.scheduled_job()) is None or job._due is not None:
            return
        if not job._cadence.repeating:
            self.engine.jobs.retire(job)
        else:
            self.engine.jobs.count_on(self, IDLE_RETRY if self.started is None else 0)

    async def _live(self) -> None:
        """Nothing escapes from here, since it would cancel the whole task group."""
        running.set(self)
        engine, options, result = self.engine, self.job._options, None
        try:
            try:
                if self.permit is not None:
                    if (skipped := await self.permit.take() or self._begin()) is None:
                        result = await under_lease(self, self.permit)
                    await self._release()
                elif (skipped := self._begin()) is None:
                    is_plain = options is DEFAULTS or not (options.timeout or options.retry)
                    result = await (self.call_once() if is_plain else attempts(self))
            except BaseException as error:
                await self._end_in_error(error)
            else:
                self.finish(skipped or Outcome.SUCCEEDED, result)
            if engine.loop and asyncio.current_task(engine.loop).cancelling():  # type: ignore[union-attr]
                # A job that cancelled its own task may have left that to hit us.
                with suppress(asyncio.CancelledError):
                    await anyio.lowlevel.checkpoint()
        except KeyboardInterrupt as interrupt:
            engine.pass_on(interrupt)
        finally:
            self._forget()

    def _begin(self) -> SkipReason | None:
        """Start the run, or return why it must not start after all."""
        if self._forbidden:  # a task that is cancelled before it starts still runs this far
            return self.stopped
        if self.permit is not None:
            if self._is_late():
                return SkipReason.LATE
            self.fence = self.permit.fence
        self.state, self.stopped, self.started = State.RUNNING, None, self.engine.time()
        if self.slots is not None and not self.tick.cadence.repeating:
            self._move_job_on()
        if not self.engine.watchdog.is_awake:
            self.engine.watchdog.wake()
        if (reports := self.engine.reports).listeners or (self.slots and reports.witness):
            reports.started(self)
        return None

    async def _release(self) -> None:
        if self.permit is not None and self.state < State.RELEASING:
            self.state, self.ended = State.RELEASING, self.engine.time()
            self.step_aside()
            await self.permit.release()

    async def _end_in_error(self, error: BaseException) -> None:
        engine = self.engine
        if not self._forbidden and anyio.current_effective_deadline() == -math.inf:
            engine.cut_off()  # the scheduler's own task group has been cancelled
        outcome, _, interrupt = outcome_of(self, error)
        if interrupt is not None:
            engine.pass_on(interrupt)
        # This task may have been cancelled to end the run; only the cut-off may end what follows.
        with anyio.CancelScope(shield=not engine.ended) as self._scope:
            try:
                with suppress(anyio.get_cancelled_exc_class()):
                    if isinstance(error, LeaseExpired):  # only its slot is left to it
                        await self._release()
                        await self.report_ahead(error)
                    await self.join_thread()
                if self.thread is not None:
                    name = self.job.name
                    logger.error("job %r is abandoned in its thread, which cannot be stopped", name)
                with suppress(anyio.get_cancelled_exc_class()):
                    await self._release()
            finally:
                if self.started is None:
                    self.finish(self.stopped or SkipReason.CANCELLED)
                else:
                    self.finish(outcome, None, error)
            unheard = self.started is not None and self._is_last_word and not self._reported
            if unheard and outcome is not Outcome.CANCELLED:
                await engine.reports.failed(self.run, error)

    def _forget(self) -> None:
        self.task = self._run = None  # these lead back here, in a cycle
        if self.permit is not None:
            self.permit = self.on_retry = None
        del self.engine.lives[self]
        if self.engine.stuck:
            self.engine.stuck.discard(self)
        if self.engine.closed:
            self.engine.check_idle()
