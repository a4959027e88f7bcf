"""The calls that read a store: its jobs, history, nodes and problems."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Any, get_args

from anytick._base.values import Duration, count, hint, identifier, seconds
from anytick._cluster.jobs.layout import CODE, JOB, SECOND, parts_of
from anytick._cluster.jobs.link import Link
from anytick._cluster.jobs.snapshot import JobState, StoredJob
from anytick._cluster.view import history, listing, problems, reading
from anytick._cluster.view.member import Member
from anytick._cluster.view.values import (
    Activity,
    JobCounts,
    Node,
    Problem,
    RunOutcome,
    RunRecord,
    ScheduleGroup,
)
from anytick._model.cadence import moment
from anytick._model.job import Job
from anytick._model.options import check_flag
from anytick._stores.rows import Get
lazy from anytick._cluster.view.upcoming import schedule_groups

JobRef = StoredJob[Any] | Job | str

MAX_PAGE = 10_000


class Reading:
    _link: Link
    _members: list[Member]

    def now(self) -> datetime:
        """The time by the store's clock, as this process last read it, in UTC."""
        return moment(self._link.now() / SECOND)

    async def get(self, name: str) -> StoredJob[Any] | None:
        """The stored job or code job of that name, or `None`."""
        key = JOB + await self._name(name)
        await self._link.share([get := Get([key])])
        if (row := get.result[0]) is None:
            return None
        if parts_of(row.queue)[1] == CODE:
            await self._catch_up()
        return (await listing.snapshots(self._link, [row]))[0]

    async def jobs(
        self,
        *,
        state: JobState | None = None,
        handler: str | None = None,
        label: str | None = None,
        search: str | None = None,
        repeating: bool | None = None,
        after: StoredJob[Any] | str | None = None,
        limit: int = 100,
    ) -> list[StoredJob[Any]]:
        """A page of jobs: by name, or by time if `state`, `handler` or `repeating` is given.

        Those three use an index. `label` and `search` read through the jobs that they leave.

        Args:
            state: Only jobs in this state.
            handler: Only the jobs of the handler of this name.
            label: Only jobs with this label.
            search: Only jobs with this text in their names, in any case.
            repeating: True for code jobs and repeating stored jobs, False for stored one-offs.
            after: The last job of the page before, or its `cursor` or name.
            limit: Up to 10,000.

        Raises:
            TypeError, ValueError: An argument is wrong.
        """
        wanted = check_filter(state, handler, label, search, repeating)
        cursor = after.cursor if isinstance(after, StoredJob) else after
        await self._catch_up()
        return await listing.page(self._link, wanted, cursor, _limit(limit))

    async def paused(self) -> bool:
        """Whether all jobs are paused."""
        return (await reading.pause_of_all(self._link)).holds

    async def runs(
        self,
        job: JobRef | None = None,
        *,
        outcome: RunOutcome | None = None,
        after: RunRecord | str | None = None,
        limit: int = 100,
    ) -> list[RunRecord]:
        """A page of runs and skipped ticks, newest first, those in flight too.

        Args:
            job: Only this job's. A handler's name gives the runs of its one-offs.
            outcome: Only those with this outcome.
            after: The last run of the page before, or its `id`.
            limit: Up to 10,000.

        Raises:
            UnknownJob: There is no such job or handler, nor any run of one.
            TypeError, ValueError: Another argument is wrong.
        """
        if outcome is not None:
            one_of(outcome, "outcome", RunOutcome)
        name, last = None if job is None else await self._name(job), after and check_run(after)
        await self._catch_up()
        return await history.runs(self._link, name, outcome, last or None, _limit(limit))

    async def run(self, id: str, job: JobRef | None = None) -> RunRecord | None:
        """The run of that `id`, or `None`. With its `job`, also a last success or failure."""
        name = None if job is None else await self._name(job)
        await self._catch_up()
        return await history.run(self._link, check_run(id), name)

    async def recent(self, jobs: Iterable[JobRef]) -> dict[str, list[tuple[str, RunOutcome]]]:
        """For each of the repeating `jobs`, its last 20 runs' ids and outcomes, oldest first."""
        names = [await self._name(job) for job in jobs]
        await self._catch_up()
        return await history.recent(self._link, names)

    async def nodes(self) -> list[Node]:
        """The open schedulers, oldest first, and those that have died in the last day."""
        await self._catch_up()
        found = [node.public() for node in await reading.nodes(self._link)]
        return sorted(found, key=lambda node: (node.started, node.id))

    async def problems(self) -> list[Problem]:
        """The jobs that are overdue, have no node, are stuck or are failing."""
        await self._catch_up()
        return await problems.problems(self._link)

    async def activity(
        self, span: Duration = timedelta(hours=24), step: Duration = timedelta(hours=1)
    ) -> list[Activity]:
        """How many runs have ended in each `step` of the last `span`, oldest first.

        Raises:
            ValueError: `step` is not whole minutes, or there would be over 10,080 of them.
        """
        span, step = seconds(span, "span", positive=True), seconds(step, "step", positive=True)
        if step % 60 or not 1 <= span / step <= 10_080:
            raise ValueError("step must be whole minutes, and fit into span 1 to 10,080 times")
        await self._catch_up()
        return await history.activity(self._link, span, step)

    async def counts(self, limit: int = listing.MAX_COUNT) -> JobCounts:
        """How many active jobs there are. A handler's count of one state stops at `limit`."""
        await self._catch_up(everything=False)
        return await listing.counts(self._link, count(limit, "limit"))

    async def schedule_groups(self, limit: int = MAX_PAGE) -> list[ScheduleGroup]:
        """The repeating jobs that wait for a tick, grouped by times; about `limit`, the soonest."""
        await self._catch_up()
        return await schedule_groups(self._link, count(limit, "limit"))

    async def _name(self, job: JobRef | None) -> str:
        """A job's name, once the store knows the code jobs of this process."""
        if not isinstance(job, StoredJob | Job | str):
            raise TypeError(f"expected a job or its name, got {job!r}")
        await self._catch_up(everything=False)
        return identifier(job if isinstance(job, str) else job.name, "a job's name")

    async def _catch_up(self, everything: bool = True) -> None:
        """So that a process sees at once what its own schedulers have done."""
        for member in [*self._members]:
            await member.catch_up(everything)


def check_filter(
    state: str | None,
    handler: str | None,
    label: str | None,
    search: str | None,
    repeating: bool | None,
) -> listing.Filter:
    for what, text in {"handler": handler, "label": label, "search": search}.items():
        if not isinstance(text, str | None):
            raise TypeError(f"{what} must be a string, got {text!r}")
    if state is not None:
        one_of(state, "state", JobState)
    if repeating is not None:
        check_flag(repeating, "repeating")
    return listing.Filter(state, handler, label, search, repeating)


def one_of(value: str, what: str, choices: object) -> str:
    if value not in get_args(choices):
        raise ValueError(f"unknown {what} {value!r}; {hint(str(value), get_args(choices))}")
    return value


def _limit(limit: int) -> int:
    if count(limit, "limit") > MAX_PAGE:
        raise ValueError(f"limit is {MAX_PAGE:,} at most, got {limit:,}; read on with after=")
    return limit


def check_run(run: RunRecord | str) -> str:
    return identifier(run.id if isinstance(run, RunRecord) else run, "a run's id").strip()
