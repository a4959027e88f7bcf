"""The active jobs, and the one way to arm, fire and retire their ticks."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from anytick._engine.life import Life
from anytick._engine.slots import Slots
from anytick._engine.states import Reach
from anytick._engine.timers import Timers
from anytick._model.cadence import Anchored, Cadence
from anytick._model.events import logger
from anytick._model.job import Job
from anytick._model.options import DEFAULTS
from anytick._model.outcomes import SkipReason
from anytick._model.run import Tick

if TYPE_CHECKING:
    from anytick._engine.engine import Engine


class JobTable:
    def __init__(self, engine: Engine) -> None:
        self.timers = Timers(self._fire)
        self.names: dict[str, Job] = {}
        self.slots: dict[int, Slots] = {}
        """By job id. A job gets them when it first needs them."""
        self.on_retire: list[Callable[[Job], None]] = []
        """Called for every job but a plain timer."""
        self._engine = engine
        self._name_counts: dict[str, int] = {}
        self._retired = 0

    def named(self, name: str) -> Job | None:
        if name in self.names or name not in self._name_counts:
            return self.names.get(name)
        return next((job for job in self.timers.jobs.copy().values() if job.name == name), None)

    def slots_of(self, job: Job) -> Slots:
        if (slots := self.slots.get(job.id)) is None:
            slots = self.slots[job.id] = Slots(job)
        return slots

    def first(self, cadence: Cadence) -> float | None:
        """Ask for a new job's first tick. This changes nothing, and may raise."""
        return cadence.first(self.now(cadence))

    def now(self, cadence: Cadence) -> float:
        timers = self.timers
        now = timers.time() if cadence.timeline is timers.loop else timers.sync()
        return now + cadence.timeline.offset

    def window(self, job: Job, now: float) -> float | None:
        """The calendar tick that is due by `now`, but that a job added now is in time for."""
        cadence, most, span = job._cadence, job._options.jitter or 0.0, 1.0
        if isinstance(cadence, Anchored):  # it keeps the grid of its start, even if that is past
            return first if (first := cadence.first(now)) <= now else None
        if not (most and cadence.repeating and cadence.gap == 0):
            return None
        # Jitter never passes the next tick, so only the latest one is worth finding.
        latest = None
        while latest is None and span < 2 * max(most, 1):
            due, span = cadence.after(now - min(span, most, 1e9)), span * 2
            while due is not None and due <= now:
                latest, due = due, cadence.after(due)
        return latest if latest and latest + jitter_of(job, latest) > now else None

    def enter(self, job: Job) -> int:
        """Make the job active, and return how many others have its name."""
        self.timers.jobs[job.id] = job
        others = self._name_counts.get(job.name, 0)
        self._name_counts[job.name] = others + 1
        return others

    def arm(self, job: Job, due: float | None) -> None:
        """Make `due` the job's pending tick; `None` retires the job."""
        if due is None:
            return self.retire(job)
        if job._fn is None:  # a callback has retired it in the meantime
            return
        job._due = due
        cadence = job._cadence
        if job._options.jitter or cadence.jitter:
            cadence.jitter = jitter_of(job, due)
        if self._engine.enabled:
            self.timers.push(job, cadence.deadline(due))

    def disarm(self, job: Job) -> None:
        """Drop the job's pending tick, and keep the job."""
        job._due = None
        if job._entry is not None:
            self.timers.remove(job)

    def retire(self, job: Job) -> None:
        """Forget the job, and have it forget its callback."""
        timers, name = self.timers, job.name
        if timers.jobs.pop(job.id, None) is not None:
            if job._entry is not None:
                timers.remove(job)
            if (count := self._name_counts[name]) > 1:
                self._name_counts[name] = count - 1
            else:
                del self._name_counts[name]
            if name in self.names and self.names[name] is job:
                del self.names[name]
            if job.id in self.slots:
                self.slots.pop(job.id).job = None
            if job._options is not DEFAULTS or job._cadence.repeating:
                for callback in self.on_retire:
                    callback(job)
            self._retired += 1
            if self._retired > 1000 and self._retired > 100 * len(timers.jobs):
                self._shrink()
        job._fn = job._due = None
        job._args = ()

    def stop_ticks(self, job: Job, reason: SkipReason) -> None:
        """Skip the job's ticks that are due but have not started."""
        if (slots := self.slots.get(job.id)) is not None:
            for life in slots.unstarted():
                if not life.tick.manual:
                    life.stop(reason, Reach.UNSTARTED)

    def give_up(self, job: Job) -> None:
        """Call this while handling the error of the job's schedule."""
        logger.exception("the schedule of job %r failed, so the job is retired", job.name)
        self.retire(job)

    def count_on(self, life: Life, least: float = 0.0) -> float | None:
        """Arm an interval's next tick one period from now, and return now on its timeline."""
        if (job := life.scheduled_job()) is None:
            return None
        now = self.timers.time() + job._cadence.timeline.offset
        due = job._cadence.following(now, now)
        self.arm(job, now + least if due == now else due)
        return now

    def _shrink(self) -> None:
        """A dict keeps the room of what was deleted from it."""
        self._retired = 0
        self.timers.jobs, self._name_counts = dict(self.timers.jobs), dict(self._name_counts)
        self.names, self.slots = dict(self.names), dict(self.slots)

    def _fire(self, job: Job, now: float) -> None:
        engine, cadence, due = self._engine, job._cadence, job._due
        assert due is not None
        tick = Tick.at(cadence, due)
        if tick.start > now:  # its timeline has fallen back since it was armed
            return self.timers.push(job, tick.start)
        call, job._due, missed = job._bind(), None, None
        if job._options is DEFAULTS and not (
            cadence.repeating or engine.limit or job._paused or job.id in self.slots
        ):
            self.retire(job)  # a plain timer has nothing to wait for
            return Life(engine, job, tick, call, None).enter()
        slots = self.slots_of(job)
        if cadence.repeating and not cadence.after_end:
            seen = now + cadence.timeline.offset - cadence.jitter
            try:
                following = cadence.following(due, due if cadence.predictable else seen)
                if following is not None and following <= seen:
                    missed, tick = following, tick._replace(covers=seen)
                    following = cadence.following(due, seen)
            except Exception:
                self.give_up(job)
            else:
                self.arm(job, following)
        Life(engine, job, tick, call, slots).enter()
        if missed is not None:
            engine.reports.skipped(job, slots, Tick.at(cadence, missed), SkipReason.MISSED)


def jitter_of(job: Job, due: float) -> float:
    """Drawn from the name and the due time, so that every node draws the same."""
    most, cadence = job._options.jitter or 0.0, job._cadence
    if not most:
        return 0.0
    if cadence.repeating:
        with suppress(Exception):  # a failing schedule is reported when its tick fires
            following = cadence.following(due, due)
            most = most if following is None else min(most, following - due)
    seed = f"{job.name}@{due + cadence.timeline.to_epoch:.3f}{cadence.ordinal or ''}".encode()
    return most * int.from_bytes(hashlib.blake2b(seed, digest_size=2).digest()) / 2**16
