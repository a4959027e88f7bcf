"""How a locked run gets its tick and its lease from a store that keeps claims."""

import itertools
from collections.abc import Awaitable, Callable
from typing import Any

import anyio

from anytick._engine.link import Link
from anytick._engine.ticks import IDLE_RETRY, Ticks
from anytick._engine.turns import Turns
from anytick._errors import LockStoreError
from anytick._job import Job, Run
from anytick._outcomes import SkipReason
from anytick.locks._rule import SECOND, Reply, Step, micros
from anytick.locks._store import Lease, poll_delay

DEFAULT_TTL = 60.0
_DAY = 86400
_MEMORY = 90 * _DAY
"""How long a job's record outlasts the tick that it was last waiting for."""
_PATIENCE = 0.25
"""How long a run keeps its turn while the store has not answered."""


def lock_name(job: Job) -> str:
    lock = job._options.lock
    return lock if isinstance(lock, str) else job.name


def keep_until(job: Job, due: float) -> int:
    """In whole days, so that a refused claim seldom has to write."""
    needed = max(due + (job._cadence.gap or 0), job._due or 0) + _MEMORY
    return micros((needed // _DAY + 1) * _DAY)


class Claims:
    def __init__(self, link: Link, ticks: Ticks, turns: Turns | None) -> None:
        self._link = link
        self._ticks = ticks
        self._turns = turns
        self._time = ticks.timers.time
        self._waiting: dict[str, dict[Run, anyio.Event]] = {}

    async def hold(self, run: Run, body: Callable[[Run], Awaitable[Any]]) -> Any:
        """Run `body` under the job's lock, or leave the reason not to in `run._withdrawn`."""
        job, link = run.job, self._link
        options = job._options
        lease = Lease(link.store, lock_name(job), link.ask, job.name)
        release = Step(lease.name, lease._owner)
        try:
            run._withdrawn = await self._claim(run, lease)
            if run._withdrawn is None:
                assert run._scope is not None
                run.fence = lease.fence
                renew = options.lock_renew
                link.guard(lease, run._scope, options.lock_ttl is None if renew is None else renew)
                if run._cadence.after_end:  # the cluster counts from the end of this run
                    release.job, release.keep = job.name, keep_until(job, run._due)
                return await body(run)
        finally:
            link.let_go(lease)
            self._stop_waiting(lease.name, run)
            if self._turns is not None:
                self._turns.leave(run)
            # An abandoned thread works on, so its lease is left to expire.
            if run._thread is None and (lease.fence or run._asking):
                await lease._release(release)
                if waiting := self._waiting.get(lease.name):
                    next(iter(waiting.values())).set()
            elif lease._in_doubt and not lease.fence:
                lease._owe()
                link.probe()

    async def _claim(self, run: Run, lease: Lease) -> SkipReason | None:
        """Ask until the tick is ours, or is known not to be, or there is no time left."""
        step = lease._take(run.job._options.lock_ttl or DEFAULT_TTL)
        if run._cadence.gap is not None:
            if run._deadline < self._time() - _MEMORY and not run._cadence.repeating:
                return SkipReason.LATE  # the store may have forgotten that it has run
            _add_claim(step, run, run._cadence.gap)
        for tries in itertools.count(1):
            run._asking, pause = True, poll_delay(tries)
            in_doubt, lease._in_doubt = lease._in_doubt, True
            reply = await self._ask(step, run, lease)
            if reply is None:
                # The tick may now be ours and no one else's, so even a drain asks once more.
                if not in_doubt and run._withdrawn is not SkipReason.OVERLAP:
                    continue
            elif reply.granted:
                return SkipReason.LATE if self._time() > run._limit else None
            else:
                run._asking = lease._in_doubt = False
                if reason := self._refusal(run, step, reply):
                    return reason
                worth_asking = step.due if step.due > reply.now else reply.until
                pause = min(pause, max(0.001, (worth_asking - reply.now) / SECOND))
            run._asking = False
            if not await self._pause(run, lease.name, pause):
                break
        if lease._in_doubt:
            return SkipReason.STORE_UNAVAILABLE
        if run._withdrawn in (None, SkipReason.OVERLAP):
            return SkipReason.LOCKED
        return run._withdrawn

    async def _ask(self, step: Step, run: Run, lease: Lease) -> Reply | None:
        """Return a refusal, or a grant that the run can start on; else `None`."""
        link, turns = self._link, self._turns
        losses = link.store._losses
        batch, index = link.post(step)
        if turns is not None:
            # A slow store must not hold up the runs that are queueing behind this one.
            with anyio.move_on_after(0 if link.store._outage else _PATIENCE):
                await batch.done.wait()
            if not batch.done.is_set():
                turns.leave(run)
        try:
            reply = await batch.reply(index)
        except LockStoreError:
            return None
        if lease._took(reply, batch.sent):
            if turns is not None:
                await turns.wait(run)
            if self._time() >= link.end_of(lease) or losses != link.store._losses:
                lease.fence = 0  # over before it could be used; the same token takes it again
                return None
        return reply

    def _refusal(self, run: Run, step: Step, reply: Reply) -> SkipReason | None:
        """Why the tick is not to be had; `None` if it is worth waiting for."""
        cadence = run._cadence
        claimed = bool(step.keep) and reply.last > step.limit
        own_job = reply.until > reply.now >= step.due and reply.holder == run.job.name
        if not (claimed or own_job):
            return None
        # An interval counts from the cluster's last claim, not from this node's last try.
        if (claimed or cadence.after_end) and (job := self._ticks.job_of(run)) and cadence.gap:
            last, now = reply.last / SECOND, reply.now / SECOND
            if cadence.after_end and own_job:
                self._ticks.arm(job, now + max(cadence.gap, IDLE_RETRY))
            elif cadence.after_end or reply.last < step.due:
                self._ticks.arm(job, last + cadence.gap)
            else:
                self._ticks.arm(job, cadence.following(last, now))
        return SkipReason.CLAIMED if claimed or cadence.after_end else SkipReason.LOCKED

    async def _pause(self, run: Run, lock: str, pause: float) -> bool:
        """Wait without a turn, then for one. False if the tick should be given up."""
        if run._withdrawn is not None:
            return False
        if self._turns is not None:
            self._turns.leave(run)
        released = self._waiting.setdefault(lock, {})[run] = anyio.Event()
        with anyio.CancelScope(deadline=run._limit) as run._nap:
            with anyio.move_on_after(pause):
                await released.wait()
            if self._turns is not None:
                await self._turns.wait(run)
        return not run._nap.cancel_called and run._withdrawn is None

    def _stop_waiting(self, lock: str, run: Run) -> None:
        waiting = self._waiting.get(lock)
        if waiting and waiting.pop(run, None) and not waiting:
            del self._waiting[lock]


def _add_claim(step: Step, run: Run, gap: float) -> None:
    step.due = max(1, micros(run._due))
    step.limit = max(0, step.due - max(1, micros(gap) - 1))  # a microsecond's grace for rounding
    step.keep = keep_until(run.job, run._seen or run._due)
    if run._seen is not None and run.job._options.catch_up:
        step.due = micros(run._seen)  # this one run makes up for all the ticks before it
