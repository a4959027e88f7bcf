"""Tells what became of each tick: to the log, the counters, the listeners and `on_error`."""

import inspect
import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

import anyio

from anytick._base.errors import RunLost
from anytick._engine.slots import Slots
from anytick._model.cadence import moment
from anytick._model.events import Listeners, RunFinished, RunStarted, TickSkipped, logger
from anytick._model.job import Job
from anytick._model.outcomes import Outcome, SkipReason
from anytick._model.run import Run, Tick

if TYPE_CHECKING:
    from anytick._engine.life import Life

ErrorHandler = Callable[[BaseException, Run], object]

_WHY = {
    SkipReason.OVERLAP: (logging.WARNING, "no slot is free"),
    SkipReason.LATE: (logging.WARNING, "it is later than max_lateness"),
    SkipReason.MISSED: (
        logging.WARNING,
        "it passed during a stall or while no node was up, as may later ones",
    ),
    SkipReason.LOCKED: (logging.WARNING, "its lock is held"),
    SkipReason.STORE_UNAVAILABLE: (logging.ERROR, "the lock store is unavailable"),
    SkipReason.PAUSED: (logging.DEBUG, "the job is paused"),
    SkipReason.CLAIMED: (logging.DEBUG, "it has been claimed already"),
    SkipReason.CANCELLED: (logging.INFO, "it was withdrawn before it could start"),
}


class Witness(Protocol):
    """Hears of the jobs that have slots. Unlike for a listener, no event has to be made."""

    def started(self, life: Life) -> None: ...
    def skipped(self, job: Job, tick: Tick, reason: SkipReason) -> None: ...
    def finished(
        self, life: Life, outcome: Outcome, duration: float, error: BaseException | None
    ) -> None: ...


class Reports:
    def __init__(self, on_error: ErrorHandler | None) -> None:
        self.listeners = Listeners()
        self.witness: Witness | None = None
        self._on_error = on_error

    def skipped(self, job: Job, slots: Slots | None, tick: Tick, reason: SkipReason) -> None:
        level, why = _WHY[reason]
        if slots is not None:
            slots.counts["skipped"] = slots.counts.get("skipped", 0) + 1
            if self.witness is not None:
                self.witness.skipped(job, tick, reason)
            if level == logging.WARNING:
                now = anyio.current_time()
                starts = (life.started for life in slots.lives if life.started is not None)
                age = now - next(starts, now)
                if reason is SkipReason.OVERLAP:
                    why += (
                        f"; its oldest run has been going for {age:.1f} s"
                        if age
                        else "; an earlier tick has yet to start"
                    )
                if now < slots.quiet_until.get(reason, now):
                    level = logging.DEBUG
                else:  # a hung run is named ever more rarely, but at least hourly
                    slots.quiet_until[reason] = now + min(max(60, age), 3600)
        if logger.isEnabledFor(level):
            due = moment(tick.stamp, tick.zone).isoformat()
            logger.log(level, "job %r skipped its tick due %s: %s", job.name, due, why)
        if self.listeners:
            self.listeners.emit(TickSkipped(job, moment(tick.stamp, tick.zone), reason))

    def started(self, life: Life) -> None:
        if self.witness is not None and life.slots is not None:
            self.witness.started(life)
        if self.listeners:
            lateness = max(0.0, (life.started or 0.0) - life.tick.start)
            self.listeners.emit(RunStarted(life.job, life.run, lateness))

    def finished(self, life: Life, outcome: Outcome, error: BaseException | None) -> None:
        if (slots := life.slots) is not None:
            slots.counts[outcome] = slots.counts.get(outcome, 0) + 1
            slots.last_outcome = outcome
        if self.listeners or self.witness:
            assert life.started is not None
            error = None if outcome is Outcome.CANCELLED else error
            duration = (life.ended or life.engine.time()) - life.started
            if self.witness is not None and slots is not None:
                self.witness.finished(life, outcome, duration, error)
            if self.listeners:
                self.listeners.emit(RunFinished(life.job, life.run, outcome, duration, error))

    def lost(self, life: Life, error: BaseException) -> None:
        logger.error("job %r, due %s: %s", life.job.name, life.run.due.isoformat(), error)

    async def failed(self, run: Run, error: BaseException) -> None:
        if self._on_error is not None:
            try:
                result = self._on_error(error, run)
                if inspect.isawaitable(result):
                    await result
                return
            except KeyboardInterrupt, GeneratorExit:
                raise
            except anyio.get_cancelled_exc_class():
                pass  # the error may not have been dealt with, so it is logged
            except BaseException:
                logger.exception("on_error failed for job %r", run.job.name)
        if not isinstance(error, RunLost):  # that has been logged already
            logger.error(
                "job %r, due %s, failed", run.job.name, run.due.isoformat(), exc_info=error
            )
