"""What a newly registered locked job learns from the cluster."""

from collections.abc import Callable

from anytick._engine.claims import keep_until, lock_name
from anytick._engine.link import Link
from anytick._engine.ticks import Ticks
from anytick._events import logger
from anytick._job import Job, Run, Slots
from anytick.locks._rule import SECOND, Reply, Step
from anytick.schedules import Every


class Joining:
    """Makes the job's record if there is none, and fits the first tick to what it says."""

    def __init__(self, job: Job, link: Link, ticks: Ticks, dispatch: Callable[[Run], None]) -> None:
        # The slots lead to whichever job has replaced this one by the time of the reply.
        self._slots = job._slots = job._slots or Slots(job)
        self._cadence = job._cadence
        self._first = job._due
        self._registered = ticks.timers.time()
        self._offset = link.timeline.offset
        self._link = link
        self._ticks = ticks
        self._dispatch = dispatch

    def send(self) -> None:
        if (job := self._job()) is not None:
            keep = keep_until(job, self._ticks.timers.time() + self._link.timeline.offset)
            self._link.post(Step(lock_name(job), job=job.name, keep=keep), self._on_reply)

    def _job(self) -> Job | None:
        job = self._slots.job
        return job if job is not None and job._cadence is self._cadence else None

    def _on_reply(self, reply: Reply | None, sent: float) -> None:
        if (job := self._job()) is None:
            return
        if reply is None:
            return self._link.after_recovery(self.send)
        try:
            self._fit(job, reply)
            if job._options.catch_up and not self._cadence.gap and not self._cadence.after_end:
                self._catch_up(job, reply)
        except Exception:
            logger.exception("the schedule of job %r failed, so the job is retired", job.name)
            self._ticks.retire(job)

    def _fit(self, job: Job, reply: Reply) -> None:
        cadence, first = self._cadence, self._first
        if abs(self._link.timeline.offset - self._offset) > 1:
            # The store was down, and the node's own clock was a poor guess at the store's.
            first = cadence.first(self._registered + self._link.timeline.offset)
        elif job._due != first:
            return  # the first tick has fired, and its claim will tell
        if cadence.gap and first is not None:
            if isinstance(cadence.schedule, Every) and cadence.schedule.start is None:
                first = max(reply.now / SECOND, (reply.last or reply.since) / SECOND + cadence.gap)
            elif reply.last:
                first = max(first, reply.last / SECOND + cadence.gap)
        if first != job._due:
            self._ticks.arm(job, first)

    def _catch_up(self, job: Job, reply: Reply) -> None:
        now, after = reply.now / SECOND, (reply.last or reply.since) / SECOND
        if job._options.max_lateness is not None:
            after = max(after, now - job._options.max_lateness - 2e-6)
        missed = self._cadence.following(after, after)
        if missed is None or missed > now or missed == job._due:
            return
        if self._job() is job and not self._slots.runs:
            run = Run(job, missed, job)
            # It was within max_lateness just now, and must not fall out of it on the way.
            run._seen, run._grace = now, now - missed
            self._dispatch(run)
