"""The runs of a node's code jobs: those in flight, and a record of each that ends or is skipped."""

from collections.abc import Callable

from anytick._cluster.jobs.failures import dump_error
from anytick._cluster.jobs.layout import SECOND
from anytick._cluster.view.code_jobs import is_shown
from anytick._cluster.view.layout import RunEntry
from anytick._cluster.view.recorder import Fields, Recorder, as_entry
from anytick._engine.engine import Engine
from anytick._engine.life import Life
from anytick._engine.states import Reach
from anytick._model.job import Job
from anytick._model.outcomes import Outcome, SkipReason
from anytick._model.run import Tick

_ANY_NODE = "0000"


class CodeRuns:
    """The engine's witness. It tells `on_move` of each job whose next time may have changed."""

    def __init__(
        self, engine: Engine, recorder: Recorder, node: str, on_move: Callable[[str], None]
    ) -> None:
        self._engine, self._recorder, self._node, self._on_move = engine, recorder, node, on_move
        self._running: dict[Life, Fields] = {}  # each with the fields that its start decides
        self._aborted: set[Life] = set()
        if engine.enabled:
            engine.reports.witness = self

    def abort(self, run_id: str) -> None:
        for life in [life for life in self._running if self._entry(life).id == run_id]:
            if life.ended is None:
                self._aborted.add(life)
                life.stop(SkipReason.CANCELLED, Reach.RUNNING)

    def in_flight(self) -> list[RunEntry]:
        lives = self._engine.lives
        self._running = {life: start for life, start in self._running.items() if life in lives}
        return [*map(self._entry, self._running)]

    def started(self, life: Life) -> None:
        if is_shown(life.job):
            self._running[life] = self._start(life, 0)
            self._on_move(life.job.name)

    def finished(
        self, life: Life, outcome: Outcome, duration: float, error: BaseException | None
    ) -> None:
        if (start := self._running.pop(life, None)) is None:
            if not is_shown(life.job):
                return
            start = self._start(life, round(duration * SECOND))  # it stands in for a lost run
        if life.thread is not None:  # its failure is reported ahead of its end
            self._running[life] = start
        reason = None
        if life in self._aborted:
            self._aborted.remove(life)
            reason = "aborted" if outcome is Outcome.CANCELLED else None
        text = None if error is None else dump_error(error)
        self._recorder.add_run((*start, duration, life.attempt, self._node, outcome, text, reason))
        self._on_move(life.job.name)

    def skipped(self, job: Job, tick: Tick, reason: SkipReason) -> None:
        # Of the ticks that another node has claimed, only an interval's moves the job.
        if (reason is SkipReason.CLAIMED and not job._cadence.gap) or not is_shown(job):
            return
        if reason is not SkipReason.CLAIMED:
            due, now = round(tick.stamp * SECOND), self._recorder.link.now()
            # Every node skips a locked job's tick alike, and one record of that is enough.
            same = job._options.lock is not None and due > 0
            time, node = (due, _ANY_NODE) if same else (self._recorder.stamp(now), self._node)
            run = as_entry((time, job.name, None, due, now, 0, 1, node, "skipped", None, reason))
            self._recorder.add_run(run._replace(node=self._node))
        self._on_move(job.name)

    def _start(self, life: Life, ago: int) -> Fields:
        now, due = self._recorder.link.now(), round(life.tick.stamp * SECOND)
        return self._recorder.stamp(now) - ago, life.job.name, None, due, now - ago

    def _entry(self, life: Life) -> RunEntry:
        run = as_entry((*self._running[life], 0, life.attempt, self._node, "running", None, None))
        return run._replace(stuck=life.stuck)
