"""A scheduler as a member of the cluster: its worker, its heartbeat, and what it publishes."""

import heapq
import os
import platform
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any
lazy from importlib.metadata import PackageNotFoundError, version

import anyio

from anytick._base.errors import LockStoreError
from anytick._cluster.jobs.attempt import Attempt
from anytick._cluster.jobs.extra_run import ExtraRun
from anytick._cluster.jobs.handlers import HandlerOptions
from anytick._cluster.jobs.layout import JOB, NEVER, SECOND, to_json
from anytick._cluster.jobs.link import POLL, Bell, Call, Link
from anytick._cluster.jobs.worker import Worker
from anytick._cluster.locks.store import RELEASE_TIMEOUT
from anytick._cluster.view import layout, steering, sweeping
from anytick._cluster.view.code_jobs import CodeJobs, Pauses, Registry, read_pauses
from anytick._cluster.view.code_runs import CodeRuns
from anytick._cluster.view.layout import HEARTBEAT, SUMMARY, RunEntry
from anytick._cluster.view.recorder import Recorder
from anytick._engine.engine import Engine
from anytick._model.events import logger
from anytick._stores import CALL_TIMEOUT
from anytick._stores.rows import ABSENT, ANY, Delete, Put, Row, Scan, Write

_CHUNK = 1000
_LULL = 0.125
_SHOWN_RUNS = 1000


class Member:
    def __init__(
        self,
        link: Link,
        engine: Engine,
        registry: Registry,
        pauses: Pauses,
        members: list[Member],
    ) -> None:
        self.id = f"{platform.node()[:48]}:{os.getpid()}:{os.urandom(3).hex()}"
        self._link, self._engine, self._members = link, engine, members
        self._news, self._hurry = Bell(), Bell()
        self.recorder = Recorder(link, self.id, self._changed)
        self.code = code = CodeJobs(engine, registry, link, self._changed)
        self._runs = CodeRuns(engine, self.recorder, self.id, code.move)
        self.worker = Worker(
            link, engine, self.id, lambda: bool(registry.paused) or code.pauses.of_all.holds
        )
        self.worker.record, self.worker.on_poll = self.recorder.add_stored, self._obey
        self.worker.on_start = self._news.ring
        self._set_pauses(pauses)
        self._started = link.now()
        self._control: int | None = None
        self._askers: deque[Bell] = deque()
        self._is_publishing = self._stopping = False
        # What a failed call has left to do.
        self._unsent: Call = []
        self._unsummarized: dict[str, list[RunEntry]] = {}
        self._version, self._handlers = ABSENT, -1
        members.append(self)
        link.watchers += (self.worker.expect,)
        engine.group.start_soon(self._run, engine.outlast(), name="anytick store")

    def add_handler(self, name: str, fn: Callable[..., Any], mark: HandlerOptions) -> None:
        self.worker.add(name, fn, mark)
        self._changed(True)

    async def catch_up(self, everything: bool) -> None:
        """Wait until the store has this node's jobs, or all that it knows. Any loop may ask."""
        code = self.code
        behind = everything or self._is_publishing or code.unpublished or code.gone
        if behind and not (self.recorder.store_is_down or self._stopping):
            self._askers.append(done := Bell())
            self._changed(True)
            await done.wait(CALL_TIMEOUT)

    def _changed(self, urgent: bool) -> None:
        if urgent:
            self._hurry.ring()
        self._news.ring()

    async def _run(self, until_the_end: anyio.CancelScope) -> None:
        try:
            with anyio.CancelScope(shield=True) as last_words:
                async with anyio.create_task_group() as group:
                    group.start_soon(self.worker.run, name="anytick worker")
                    group.start_soon(self._publish, name="anytick view")
                    sweeper = group.create_task(self._sweep(), name="anytick sweeper")
                    with until_the_end:
                        await anyio.sleep_forever()
                    last_words.deadline = anyio.current_time() + RELEASE_TIMEOUT
                    sweeper.cancel()
                    self.worker.stop()
                    self._stopping = True
                    self._changed(True)
            if left := len(self.worker.holds):
                logger.error(
                    "the store did not hear how %d run(s) ended, so they will count as lost", left
                )
        finally:
            link = self._link
            link.watchers = tuple(each for each in link.watchers if each != self.worker.expect)
            self._members.remove(self)

    async def _sweep(self) -> None:
        while self._engine.enabled:
            with suppress(LockStoreError):  # the worker reports outages
                await sweeping.sweep(self._link)
            await anyio.sleep(sweeping.pause_between(self._link))

    async def _publish(self) -> None:
        link, recorder = self._link, self.recorder
        while True:
            askers = [self._askers.popleft() for _ in range(len(self._askers))]
            is_last = self._stopping
            try:
                await self._flush()
                if is_last:
                    await link.ask(Write([Delete(f"node:{self.id}")]))
                recorder.store_is_down = False
            except Exception as error:
                if not isinstance(error, LockStoreError):
                    logger.exception("this node's view could not be written")
                recorder.store_is_down = True
            for asker in askers:
                asker.ring()
            if is_last:
                return
            await self._rest()

    async def _rest(self) -> None:
        """Wait for news, and then for a lull, so that a burst is written once and afterwards."""
        recorder = self.recorder
        if recorder.store_is_down:
            await self._hurry.wait(1)
        elif not self._link.is_shared:  # nobody can look without asking for a flush
            await self._news.wait()
            await self._hurry.wait(60)
        elif await self._news.wait(HEARTBEAT):
            for _ in range(round(1 / _LULL)):
                before = recorder.added
                if await self._hurry.wait(_LULL) or recorder.added == before:
                    return

    async def _flush(self) -> None:
        """Each step keeps its work until it is done, so an outage only delays it."""
        code, link = self.code, self._link
        fresh, gone = code.unpublished, code.gone
        code.unpublished, code.gone, self._is_publishing = set(), set(), bool(fresh or gone)
        try:
            if not await self._beat(bool(fresh or gone)):
                fresh |= code.by_name.keys()  # the store has lost this node, and maybe its jobs
            await self._record()
            for names in _chunks(fresh):
                await link.update([JOB + name for name in names], code.publish)
            code.moved |= fresh
            await self._summarize()
            for names in _chunks(gone):
                await steering.forget(link, names)
        except BaseException:
            code.unpublished |= fresh
            code.gone |= gone - code.by_name.keys()
            raise
        finally:
            self._is_publishing = False

    async def _record(self) -> None:
        if self._unsent:
            await self._link.call(self._unsent)
        for call, by_job in self.recorder.calls():
            self._unsent = call
            for name, runs in by_job.items():
                self._unsummarized.setdefault(name, []).extend(runs)
            await self._link.call(self._unsent)
        self._unsent = []

    async def _summarize(self) -> None:
        code, runs = self.code, self._unsummarized
        for name in code.take_moved():
            runs.setdefault(name, [])

        def change(key: str, row: Row | None, now: int) -> Put | None:
            name = key[len(SUMMARY) :]
            if name in code.by_name:
                return layout.summarize(row, name, runs[name], code.next_time(name, now))
            # A code job that has left this node may have been forgotten.
            stored = [run for run in runs[name] if run.handler is not None]
            return layout.summarize(row, name, stored, NEVER) if stored else None

        for names in _chunks({*runs}):
            await self._link.update([SUMMARY + name for name in names], change)
            for name in names:
                del runs[name]

    async def _beat(self, has_news: bool) -> bool:
        """Write this node's row. False if the store did not have it as this node left it."""
        key, handlers = f"node:{self.id}", self.worker.handlers
        runs = self._runs.in_flight() + [run for run, _ in self._stored_runs()]
        shown = heapq.nsmallest(_SHOWN_RUNS, runs)
        note = to_json({"running": len(runs), "dropped": self.recorder.dropped, "runs": shown})
        body = self._about() if has_news or len(handlers) != self._handlers else None
        count, put = len(handlers), Put(key, self._version, layout.NODES, 0, body, note, True)
        written = await self._link.ask(Write([put]))
        if was_lost := bool(written.conflicts):
            written = await self._link.ask(Write([put._replace(expect=ANY, body=self._about())]))
        self._version, self._handlers = written.versions[0], count
        return not was_lost

    def _about(self) -> str:
        enabled = self._engine.enabled
        about: dict[str, Any] = {"host": platform.node(), "pid": os.getpid(), "version": _version()}
        about |= {"started": self._started, "enabled": enabled}
        about["handlers"] = sorted(self.worker.handlers) if enabled else []
        return to_json(about | {"jobs": " ".join(map(layout.digest, self.code.by_name))})

    def _stored_runs(self) -> Iterator[tuple[RunEntry, Attempt]]:
        now, time = self._link.now(), self._engine.time()
        for hold in self.worker.holds.values():
            life = hold.life
            if life is None or life.started is None or isinstance(hold, ExtraRun):
                continue
            assert isinstance(hold, Attempt)
            name = hold.taken.spec.get("of") or hold.taken.name
            run_id = layout.run_id(hold.fence, name, self.id)
            started = now - round((time - life.started) * SECOND)
            run = RunEntry(
                run_id,
                name,
                hold.taken.handler,
                hold.due,
                started,
                0,
                hold.number,
                self.id,
                "running",
            )
            yield run._replace(stuck=life.stuck), hold

    async def _obey(self, heads: dict[str, int]) -> None:
        """Follow up what a poll has shown."""
        link, aborts = self._link, layout.ABORTS + self.id
        try:
            if (control := heads.get(layout.CONTROL)) != self._control:
                self._set_pauses(await read_pauses(link))
                self._control = control
            if aborts in heads:
                rows = await link.ask(Scan(aborts))
                for run_id in (row.key.partition(":")[2] for row in rows):
                    self._runs.abort(run_id)
                    for hold in [hold for run, hold in self._stored_runs() if run.id == run_id]:
                        hold.abort()
                await link.ask(Write([Delete(row.key) for row in rows]))
        except LockStoreError:
            await anyio.sleep(POLL)
            self.worker.poll()  # again, before anything is taken

    def _set_pauses(self, pauses: Pauses) -> None:
        self.code.obey(pauses)
        self.worker.last_pause = pauses.of_all


def _chunks(names: set[str]) -> list[list[str]]:
    ordered = sorted(names)
    return [ordered[start : start + _CHUNK] for start in range(0, len(ordered), _CHUNK)]


@cache
def _version() -> str:
    try:
        return version("anytick")
    except PackageNotFoundError:  # it is run from a copy of its source
        return "unknown"
