"""One node's side of a locked job's journal: what it has to tell, and the lost runs it hears of."""

import math
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

from anytick._base.clock import current_clock
from anytick._base.errors import RunLost
from anytick._cluster.locks.journal import Entry, Journal, Lost, Missed, journal_name, short
from anytick._cluster.locks.rule import FAR_AHEAD, SECOND, JournalReply, Reply, Step, micros
from anytick._cluster.ticks.claim_request import keep_until, lock_name
from anytick._cluster.ticks.client import StoreClient
from anytick._cluster.ticks.owed import (
    Owed,
    digest_of,
    first_interval_tick,
    first_missed,
    owed_ticks,
)
from anytick._engine.engine import Engine
from anytick._engine.jobs import jitter_of
from anytick._engine.life import Life
from anytick._model.cadence import moment
from anytick._model.events import logger
from anytick._model.job import Job
from anytick._model.outcomes import SkipReason
from anytick._model.run import Tick

_WATCH = 5
"""The seconds between looks at a job that another node is running."""
_DAY = 86400
_SWEEP = 20
"""The same for any job, as a run may have started without this node's asking for its tick."""


class Ledger:
    """Follows one job on one schedule. It outlasts the job until nothing is left to settle."""

    look_at = math.inf
    window: float | None = None
    """A tick that was due when the job was registered, but had yet to start."""
    _dropped = 0.0  # the latest tick that this node has reported as skipped
    _is_over = False  # the job was cancelled, or has another schedule
    _awaits_recovery = _store_is_behind = False
    _looks_out = _reported_until = 0
    _in_order_until = -math.inf
    _first: float | None = None

    def __init__(
        self, job: Job, engine: Engine, client: StoreClient, wake: Callable[[Ledger, float], None]
    ) -> None:
        self.follow(job)
        self.cadence = job._cadence
        self.news: dict[str, Any] = {}
        """Fields of an `Entry` that the store has yet to confirm."""
        self._unwaived: dict[str, int] = {}  # news that is held back while an earlier tick waits
        self._engine, self._client, self._wake = engine, client, wake
        self._slots = engine.jobs.slots_of(job)
        self._name = journal_name(job.name)
        self._digest = digest_of(job._cadence)
        self._has_calendar = job._cadence.gap == 0 and job._cadence.repeating
        self._clock = current_clock()
        self._reported: deque[tuple[int, ...]] = deque(maxlen=4)
        self._registered, self._offset = engine.time(), client.timeline.offset

    def follow(self, job: Job) -> None:
        self.job, self._call = job, job._bind()

    @property
    def is_settled(self) -> bool:
        """Whether the job is gone, and has left nothing to tell or to watch."""
        idle = not (self.news or self._looks_out or self._awaits_recovery or self._slots.lives)
        return self._slots.job is None and idle and self.look_at == math.inf

    def join(self) -> None:
        """Announce the schedule, and learn what the cluster has done so far."""
        self._first = self.job._due
        if self.cadence.repeating and self._engine.enabled:
            self.tell(joins=True, trusts_history=self.job._options.catch_up is True)

    def start_again(self, *, from_now: bool) -> None:
        """Arm the job afresh, as the store's clock is not what it was taken for."""
        jobs, job, self._offset = self._engine.jobs, self.job, self._client.timeline.offset
        if self._slots.job is job and self._digest and self.cadence.repeating:
            self._registered = self._engine.time() if from_now else self._registered
            self._dropped = self._reported_until = 0
            self._unwaived = {}
            self.arm_first()
            jobs.stop_ticks(job, SkipReason.CANCELLED)
            self.join()

    def arm_first(self) -> None:
        """Arm the first tick that is still to come. The journal decides about earlier ones."""
        self._guarded(self._arm_first)

    def _arm_first(self) -> None:
        jobs, since, cadence = self._engine.jobs, self._since(), self.cadence
        self.window = jobs.window(self.job, since)
        jobs.arm(self.job, cadence.first(since) if self.window is None else cadence.after(since))

    def close(self, *, for_all: bool) -> None:
        """Stop following the job. With `for_all`, nothing more is owed under its schedule."""
        self._is_over, self.look_at = True, math.inf
        if for_all and self._digest and self.cadence.repeating and self._engine.enabled:
            self.tell(closes=True)

    def entry(self, **more: Any) -> Entry:
        now = self._clock.wall()
        keep = keep_until(self.job, self._engine.time() + self._client.timeline.offset)
        if self._has_calendar:
            more.setdefault("seen_from", micros(self._since()))
        if "joins" in self.news:
            more["joins"], more["trusts_history"] = True, self.news["trusts_history"]
        return Entry(self._name, keep, self._client.node, micros(now), **more)

    def is_routine(self, tick: Tick) -> bool:
        """Whether the journal has nothing to learn from this tick's claim, which halves its cost.

        The job's own record then tells of the run: who has it, its due time, and its start.
        """
        plain = tick.cadence is self.cadence and not tick.manual and tick.covers is None
        return plain and tick.start < self._in_order_until and not self.news

    def entry_for(self, tick: Tick, attempt: int) -> Entry:
        digest = 0 if tick.manual or tick.cadence is not self.cadence else self._digest
        due, is_retry = micros(tick.stamp), tick.attempt > 1
        return self.entry(digest=digest, due=due, attempt=attempt, is_retry=is_retry)

    def expect(self, tick: Tick) -> None:
        """Leave word of a tick that nobody would make up for, if this node died with it."""
        if self.job._options.catch_up is False and self._claims_by_due(tick):
            self.tell(waits=micros(tick.due))

    def drop(self, tick: Tick, reason: SkipReason) -> None:
        """The tick has been reported as skipped, so it is not to be made up for."""
        if reason is SkipReason.CANCELLED or tick.manual:
            return
        if reason is SkipReason.CLAIMED:
            self.waive()
            return
        self._dropped = max(self._dropped, tick.covers or tick.due)
        if not self._claims_by_due(tick):
            return
        if self.job._options.catch_up is False or reason is SkipReason.LATE:
            self.news["stops_waiting"] = micros(tick.due)
        if tick.due <= self._since():
            self._unwaived["due"] = micros(tick.due)
        self._unwaived["waives"] = micros(self._dropped)
        if not self.waive():
            self.look()

    def waive(self) -> bool:
        """Tell of the dropped ticks, unless an earlier one waits here: that is still owed."""
        if not self._unwaived:
            return False
        ticks = (life.tick for life in self._slots.unstarted())
        if any(self._claims_by_due(tick) and tick.due < self._dropped for tick in ticks):
            return False
        news, self._unwaived = self._unwaived, {}
        self.tell(**news)
        return True

    def tell(self, **news: Any) -> None:
        self.news |= news
        self.look()

    def watch(self) -> None:
        self._look_by((self._engine.time() // _WATCH + 1) * _WATCH)

    def step(self, owner: str = "-") -> Step:
        """A step that takes nothing, and carries the news."""
        entry = self.entry(digest=self._digest, **self.news)
        # After an outage, a live holder needs a moment to renew or release.
        entry.finds_lost = not self._slots.lives and self._client.is_steady
        if self.window is not None and entry.joins and self._client.has_answered:
            entry.window = micros(self.window)
        keep = entry.keep if self._digest else 0
        return Step(lock_name(self.job), owner, job=self.job.name, keep=keep, entry=entry)

    def look(self) -> None:
        self.look_at = math.inf
        if self._client.store._outage is not None or not self._client.has_answered:
            return self._look_after_recovery()
        due = self.job._due if self.job._options.catch_up is False else None
        if (
            due
            and self.cadence.jitter
            and due <= self._engine.time() + self.cadence.timeline.offset
        ):
            self.news["waits"] = micros(due)
        self._looks_out += 1
        self._client.post(self.step(), partial(self._on_reply, dict(self.news)))

    def hear(self, reply: Reply) -> None:
        """Act on what any reply about this job says."""
        journal: Journal | None = getattr(reply, "journal", None)
        if journal is not None:
            self._hear_journal(journal, reply)
        has_sweep = self._clock.poll < math.inf and self._slots.job is not None
        if has_sweep or reply.granted:
            return
        if reply.owner or (journal.flight if journal else lock_name(self.job) != self.job.name):
            self.watch()  # it may be running elsewhere

    def _hear_journal(self, journal: Journal, reply: Reply) -> None:
        name, node = self.job.name, self._client.node
        if isinstance(reply, JournalReply) and reply.healed:
            logger.error(
                "job %r had a claim or lease over an hour ahead, which is disregarded; "
                "check the store's clock",
                name,
            )
        behind = reply.last > reply.now + FAR_AHEAD
        if behind and not self._store_is_behind:
            last = moment(reply.last / SECOND).isoformat()
            logger.error("job %r waits, as the store's clock is behind its claim of %s", name, last)
        self._store_is_behind = behind
        for lost in journal.lost:
            if lost.reporter == node and lost[:3] not in self._reported:
                self._report(lost, reply.now)
        span = journal.missed if self._has_calendar else None
        span = span if span and span.digest == self._digest else None
        if span and span.reporter == node and span.until > self._reported_until:
            self._guarded(self._report_missed, span)
        if journal.lost or span:
            self.watch()

    def _claims_by_due(self, tick: Tick) -> bool:
        return tick.cadence is self.cadence and self._has_calendar and not tick.manual

    def _since(self) -> float:
        """When the job was registered, by the store's clock as it was then."""
        return self._registered + self._offset

    def _look_by(self, when: float) -> None:
        if when < self.look_at and self._engine.enabled and not self._is_over:
            self.look_at = when
            self._wake(self, when)

    def plan_look(self) -> None:
        job, now = self._slots.job, self._engine.time()
        if job is not None and self._clock.poll < self.look_at == math.inf:
            phase = short(job.name) % _SWEEP  # so that many jobs do not hold up a claim
            self._look_by(((now - phase) // _SWEEP + 1) * _SWEEP + phase)
        if job is not None and job._options.catch_up is False and job._options.jitter and job._due:
            due = job._due - self.cadence.timeline.offset + 1e-3
            if due > now:
                self._look_by(due)

    def _look_after_recovery(self) -> None:
        def look() -> None:
            self._awaits_recovery = False
            self.look()

        if not self._awaits_recovery:
            self._awaits_recovery = True
            self._client.after_recovery(look)

    def _on_reply(self, told: dict[str, Any], reply: Reply | None, sent: float) -> None:
        self._looks_out -= 1
        if reply is None:
            return self._look_after_recovery()
        told = {key: self.news.pop(key) for key in told if self.news.get(key) == told[key]}
        if "joins" in told and 0 < reply.since < reply.now:  # another node has been here before
            self._client.pace.expect_rivals()
        self.hear(reply)
        self._guarded(self._settle, told, reply)
        self.plan_look()
        if self.is_settled:
            self._wake(self, -math.inf)

    def _guarded(self, step: Callable[..., None], *arguments: object) -> None:
        try:
            step(*arguments)
        except Exception:
            self.close(for_all=False)
            self._engine.jobs.give_up(self.job)

    def _settle(self, told: dict[str, Any], reply: Reply) -> None:
        """Run or report whatever the journal shows to be owed."""
        job, jobs, cadence = self.job, self._engine.jobs, self.cadence
        journal: Journal | None = getattr(reply, "journal", None)
        plan = journal.plan(self._digest) if journal else None
        if self._is_over or self._engine.closed or not self._engine.enabled:
            return
        # Once the first tick has fired, its claim tells where the cluster stands.
        if "joins" in told and cadence.gap and self._first and job._due == self._first:
            first = first_interval_tick(cadence, reply, self._since())
            if first != job._due:
                jobs.arm(job, first)
        owed = plan and owed_ticks(job, plan, reply, self._dropped)
        alone = journal and [each for each in journal.plans if not each.closed] == [plan]
        in_order = alone and owed == Owed() and lock_name(job) == job.name
        self._in_order_until = self._engine.time() + _DAY if in_order else -math.inf
        if owed and owed.upcoming:
            jobs.arm(job, owed.upcoming)
        if self._slots.lives or (reply.until > reply.now and reply.holder == job.name):
            return self.watch() if self._slots.job is None or (owed and owed.run) else None
        if journal and (lost := next((x for x in journal.lost if not x.reporter), None)):
            self._retry(lost, reply.now)
        if owed and owed.run:
            self._life(self._tick(owed.run)._replace(covers=owed.covers, grace=owed.grace)).enter()
        elif owed and owed.reports:
            self.tell(waives=micros(owed.reports), seen_from=micros(owed.reports))
        elif owed and owed.undecided:
            self.watch()

    def _tick(self, due: float) -> Tick:
        start = due + jitter_of(self.job, due) - self.cadence.timeline.offset
        return Tick.at(self.cadence, due)._replace(start=start)

    def _life(self, tick: Tick) -> Life:
        """Whoever waits for the job waits for its own tick, and not for this one."""
        job = self.job
        life = Life(self._engine, job, tick, self._call, self._slots)
        life.handle = Job(job.name, None, (), job._schedule, job._cadence, job._options)
        return life

    def _report_missed(self, span: Missed) -> None:
        # The store leaves out what it has heard was reported, but for a tick that is owed again.
        span = span._replace(after=max(span.after, self.news.get("reported_until", 0)))
        self._reported_until = span.until
        self.tell(reported_until=span.until)
        if first := first_missed(self.cadence, span):
            self._engine.reports.skipped(
                self.job, self._slots, self._tick(first), SkipReason.MISSED
            )

    def _attempt(self, lost: Lost, number: int) -> Tick:
        """It is like a run by hand, in that it leaves the schedule and the claim alone."""
        tick = Tick.at(self.cadence, lost.due / SECOND)
        stamp, start = lost.due / SECOND, self._engine.time()
        return tick._replace(stamp=stamp, start=start, grace=math.inf, manual=True, attempt=number)

    def _may_retry(self, lost: Lost) -> bool:
        retry = self.job._options.retry
        return retry is not None and retry.covers_lost and lost.attempt < retry.attempts

    def _report(self, lost: Lost, now: int) -> None:
        job, retry = self.job, self.job._options.retry
        self._reported.append(lost[:3])
        again = retry and self._may_retry(lost) and now + micros(retry.pause_after(lost.attempt))
        self.tell(reported=(*self.news.get("reported", ()), lost._replace(when=again or 0)))
        error = RunLost(
            f"attempt {lost.attempt} of job {job.name!r} is lost: its lease ended unreleased, as "
            "when a process is killed. It may have succeeded" + ", and is tried again" * bool(again)
        )
        life = self._life(self._attempt(lost, lost.attempt))
        life.enter_as_lost(error, max(0, now - lost.started) / SECOND)

    def _retry(self, lost: Lost, now: int) -> None:
        if not self._may_retry(lost):
            self.tell(reported=(*self.news.get("reported", ()), lost._replace(when=0)))
        elif lost.when > now:
            self._look_by(self._engine.time() + (lost.when - now) / SECOND)
        elif not self.job._paused:
            self._life(self._attempt(lost, lost.attempt + 1)).enter()
