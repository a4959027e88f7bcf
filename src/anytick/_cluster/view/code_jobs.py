"""A node's repeating and named code jobs: publishing them, and obeying the store's pauses."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, NamedTuple, Protocol

from anytick._cluster.jobs import layout as jobs
from anytick._cluster.jobs.failures import printable
from anytick._cluster.jobs.layout import JOB, NEVER, SECOND, Entry, to_json
from anytick._cluster.jobs.link import Link
from anytick._cluster.jobs.schedules import dump_schedule
from anytick._cluster.view import layout, reading
from anytick._cluster.view.reading import PauseOfAll
from anytick._engine.engine import Engine
from anytick._model.events import logger
from anytick._model.job import PAUSED_IN_STORE, Job
from anytick._model.options import DEFAULTS
from anytick._stores.rows import ABSENT, Put, Row


class Registry(Protocol):
    """What this floor needs of a scheduler's registry."""

    paused: int
    on_change: list[Callable[[Job], None]]
    on_cancel: list[Callable[[Job], None]]

    def pause(self, job: Job, kind: int) -> None: ...
    def resume(self, job: Job, kind: int) -> None: ...


class Pauses(NamedTuple):
    of_all: PauseOfAll = PauseOfAll()
    names: frozenset[str] = frozenset()


async def read_pauses(link: Link) -> Pauses:
    of_all = await reading.pause_of_all(link)
    paused = await reading.places(link, layout.PAUSED_CODE_JOBS)
    return Pauses(of_all, frozenset(key[len(JOB) :] for _, key in paused))


class CodeJobs:
    def __init__(
        self,
        engine: Engine,
        registry: Registry,
        link: Link,
        on_change: Callable[[bool], None],
    ) -> None:
        self.by_name: dict[str, dict[int, Job]] = {}
        """Jobs that have derived the same name are one to the cluster."""
        self.unpublished: set[str] = set()
        self.moved: set[str] = set()
        self.gone: set[str] = set()
        self.pauses = Pauses()
        self._engine, self._registry, self._link = engine, registry, link
        self._on_change = on_change  # told whether it is urgent
        self._unsettled: dict[str, float] = {}
        self._published: set[str] = set()
        self._left_at: dict[int, int] = {}  # each job's next time when the scheduler closed
        registry.on_change.append(self._added)
        registry.on_cancel.append(self._cancelled)
        engine.jobs.on_retire.append(self._retired)

    def obey(self, pauses: Pauses) -> None:
        old, self.pauses = self.pauses, pauses
        if old.of_all.holds == pauses.of_all.holds:
            names = old.names ^ pauses.names
            changed = [job for name in names for job in self.by_name.get(name, {}).values()]
        else:
            changed = [job for named in self.by_name.values() for job in named.values()]
        for job in changed:
            self._set_pause(job)

    def move(self, name: str) -> None:
        if name in self.by_name:
            self.moved.add(name)
        self._on_change(False)

    def take_moved(self) -> set[str]:
        """The jobs whose next time may have changed since this was last asked."""
        moved, self.moved, time = self.moved | self._unsettled.keys(), set(), self._engine.time()
        self._unsettled = {name: until for name, until in self._unsettled.items() if until > time}
        return moved

    def next_time(self, name: str, now: int) -> int:
        named = self.by_name[name].values()
        return min([self._left_at.get(job.id) or _next_time(job, now) for job in named])

    def publish(self, key: str, row: Row | None, now: int) -> Put | None:
        """The change that makes a job's row say what the job is."""
        name, old = key[len(JOB) :], row and Entry(row)
        if name not in self.by_name:
            return None
        if old and old.kind != jobs.CODE and old.is_active:
            logger.error(
                "job %r has the name of a stored job, so it is left out of the cluster's view; "
                "give it another name=",
                name,
            )
            del self.by_name[name]
            return None
        self._published.add(name)
        is_paused = old.stage == jobs.PAUSED if old else name in self.pauses.names
        queue = layout.PAUSED_CODE_JOBS if is_paused else layout.CODE_JOBS
        body = to_json(_describe(next(iter(self.by_name[name].values()))))
        return Put(key, row.version if row else ABSENT, queue, 0, body, "")

    def _added(self, job: Job) -> None:
        if not (self._engine.enabled and is_shown(job)):
            return
        self.by_name.setdefault(job.name, {})[job.id] = job
        self.unpublished.add(job.name)
        self.gone.discard(job.name)
        if job._options.lock is not None and job._cadence.gap:
            # It learns its first tick from the store, a moment from now.
            self._unsettled[job.name] = self._engine.time() + layout.HEARTBEAT
        self._set_pause(job)
        self._on_change(True)

    def _retired(self, job: Job) -> None:
        if (named := self.by_name.get(job.name)) is None or job.id not in named:
            return
        if self._engine.closed:  # unless another node has it, it is going to be overdue
            self._left_at[job.id] = _next_time(job, self._link.now())
            return
        del named[job.id]
        if not named:
            del self.by_name[job.name]
            # One that a failed start takes back must not lose its pause, or its record.
            if job.name in self._published:
                self._cancelled(job)

    def _cancelled(self, job: Job) -> None:
        if self._engine.enabled and is_shown(job) and job.name not in self.by_name:
            self._published.discard(job.name)
            self.gone.add(job.name)
            self._on_change(True)

    def _set_pause(self, job: Job) -> None:
        if self.pauses.of_all.holds or job.name in self.pauses.names:
            self._registry.pause(job, PAUSED_IN_STORE)
        elif job._paused & PAUSED_IN_STORE:
            self._registry.resume(job, PAUSED_IN_STORE)


def is_shown(job: Job) -> bool:
    """Not timers and submissions, nor a derived name that no store can hold."""
    if job._options.name is not None:
        return True
    return job._cadence.repeating and len(job.name) <= 255 and job.name.isprintable()


def _next_time(job: Job, now: int) -> int:
    cadence = job._cadence
    if job._due is not None:
        return round((job._due + cadence.jitter + cadence.timeline.to_epoch) * SECOND)
    # A `fixed_delay` job that is running. If its node dies, it must still come to be overdue.
    return now + round(cadence.gap * SECOND) if cadence.after_end and cadence.gap else NEVER


def _describe(job: Job) -> dict[str, Any]:
    spec: dict[str, Any] = {"text": printable(str(job.schedule)), "schedule": None}
    with suppress(TypeError):
        spec["schedule"] = dump_schedule(job.schedule)
    spec |= {"repeating": job._cadence.repeating, "labels": sorted(job.labels)}
    return spec | {"options": dict(_options(job))}


def _options(job: Job) -> Iterable[tuple[str, object]]:
    for key, value in job._options._asdict().items():
        if value != getattr(DEFAULTS, key) and key not in ("name", "labels"):
            is_plain = isinstance(value, str | int | float) and value != float("inf")
            yield key, value if is_plain else printable(str(value))
