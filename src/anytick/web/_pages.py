"""What each page reads from the store."""

import heapq
import statistics
from collections import Counter
from collections.abc import Awaitable, Sequence
from datetime import datetime, timedelta
from functools import partial
from typing import Any, NamedTuple, get_args

from anyio import to_thread
from starlette.exceptions import HTTPException
from starlette.responses import RedirectResponse, Response

from anytick import FixedDelay, RunOutcome, RunRecord, StoredJob, UnknownJob
from anytick.lowlevel import side_by_side
from anytick.web import _charts
from anytick.web._forecast import DAY, Forecast, forecast
from anytick.web._schedules import next_times
from anytick.web._visit import Visit
from anytick.web._words import FAILURES, next_time, plural

_ROWS = 50
_FEW = 6
_PROBLEMS = 10
_SOONEST = 200  # enough that paused and overdue jobs leave a few
_HISTORY, _CHARTED = 20, 60
_ONE_OFF_STATES = ("scheduled", "running", "paused", "failed")
_MANY = 10_000
"""Counting or searching one-offs reads each. So a count stops here, and from here on a search takes
only a whole name."""
_QUARTER = 15
# In seconds: the span of the overview's chart, and of one bar.
_SPANS = {"hour": (3600, 60), "day": (86_400, 1800)}


class Listing[T](NamedTuple):
    """One page of a list, or what was wrong with its filters."""

    rows: Sequence[T] = ()
    after: str | None = None
    """Where the next page begins, if there is one."""
    error: str | None = None
    status: int = 200


class Upcoming(NamedTuple):
    name: str
    handler: str | None
    schedule: object
    time: datetime


async def overview(visit: Visit) -> Response:
    store, span, skip = visit.store, visit.get("span"), visit.get("skip") or "0"
    if span not in (None, *_SPANS):
        raise ValueError(f"span must be {' or '.join(_SPANS)}, got {span!r}")
    if not (skip.isdecimal() and len(skip) < 10):
        raise ValueError(f"skip must be a number of problems, got {skip!r}")
    nodes = await store.nodes()
    if not nodes and not await store.jobs(limit=1):
        return await visit.show("empty.html")
    alive = [node for node in nodes if node.alive]
    runs = [run for node in alive for run in node.runs]
    problems, steps, upcoming = await side_by_side(
        store.problems,
        partial(store.activity, *_SPANS[span or "day"]),
        partial(_upcoming, visit, {run.job for run in runs}),
    )
    if span is None and not any(step.outcomes for step in steps[:-2]):
        span, steps = "hour", await store.activity(*_SPANS["hour"])  # the cluster is new
    first = int(skip) if int(skip) < len(problems) else 0
    return await visit.show(
        "overview.html",
        problems=problems,
        shown=slice(first, first + _PROBLEMS),
        alive=alive,
        dead=len(nodes) - len(alive),
        span=span or "day",
        totals=sum((Counter(step.outcomes) for step in steps), Counter()),
        chart=_charts.activity(steps, visit.zone),
        running=heapq.nsmallest(_FEW, runs, key=lambda run: run.started),
        upcoming=upcoming,
    )


async def jobs(visit: Visit) -> Response:
    listing = await _jobs(
        visit, repeating=True, state=visit.get("state"), label=visit.typed("label")
    )
    return await visit.show(
        "jobs.html",
        listing.status,
        listing=listing,
        # The store's order is by next time, in which rows would trade places at each refresh.
        jobs=sorted(listing.rows, key=lambda job: job.name),
        recent=await visit.store.recent(listing.rows),
    )


async def job(visit: Visit) -> Response:
    store, name = visit.store, visit.need("name")
    found = await store.get(name)
    latest = await store.runs(name, limit=_CHARTED)  # or an error with the nearest names
    if found is None:  # it is a handler, or only its history is left
        return RedirectResponse(visit.url("runs", job=name), 303)
    ended = [run for run in reversed(latest) if run.outcome not in ("running", "skipped")]
    listing = await _runs(visit, name, _HISTORY)
    return await visit.show(
        "job.html",
        listing.status,
        job=found,
        listing=listing,
        outcomes=get_args(RunOutcome),
        times=next_times(found.schedule, next_time(found)),
        failure=ended[-1] if ended and ended[-1].outcome in FAILURES else None,
        median=statistics.median([run.duration for run in ended] or [0]),
        chart=_charts.durations(
            ended, visit.zone, lambda run: visit.url("run", id=run.id, job=name)
        ),
    )


async def runs(visit: Visit) -> Response:
    listing = await _runs(visit, visit.get("job"), _ROWS)
    return await visit.show(
        "runs.html", listing.status, listing=listing, outcomes=get_args(RunOutcome)
    )


async def run(visit: Visit) -> Response:
    found = await visit.store.run(visit.need("id"), visit.get("job"))
    if found is None:
        raise HTTPException(404, "there is no such run, or it has dropped out of the history")
    return await visit.show("run.html", run=found, job=await visit.store.get(found.job))


async def one_offs(visit: Visit) -> Response:
    counts = (await visit.store.counts(_MANY)).one_offs
    handler, search = visit.get("handler"), visit.typed("search")
    chosen = [each for name, each in counts.items() if handler in (None, name)]
    totals = sum(map(Counter, chosen), Counter[str]())
    state = visit.get("state") or ("failed" if totals["failed"] else "scheduled")
    by_whole_name = bool(search) and totals[state] >= _MANY
    listing: Listing[StoredJob[Any]]
    if state not in _ONE_OFF_STATES:
        error = f"unknown state {state!r}; use one of {', '.join(_ONE_OFF_STATES)}"
        listing = Listing(error=error, status=400)
    elif by_whole_name:
        listing = await _page(_named(visit, state, handler), 1, "cursor")
    else:
        listing = await _jobs(visit, repeating=False, state=state, handler=handler)
    return await visit.show(
        "one_offs.html",
        listing.status,
        listing=listing,
        counts=counts,
        most_counted=_MANY,
        states=_ONE_OFF_STATES,
        state=state,
        by_whole_name=by_whole_name,
    )


async def timeline(visit: Visit) -> Response:
    zone, past = visit.zone, partial(visit.store.activity, DAY * 60, 60)
    steps, ahead = await side_by_side(past, partial(_ahead, visit))
    # Each bar begins at a quarter of an hour.
    past_the_quarter = steps[-1].start.minute % _QUARTER
    quarters = range(0, DAY, _QUARTER)
    peaks = [max(ahead.load[start : start + _QUARTER]) for start in quarters]
    busy = (step for step in reversed(steps) if step.outcomes)
    return await visit.show(
        "timeline.html",
        past=_charts.activity(steps[_QUARTER - 1 - past_the_quarter :], zone, _QUARTER),
        busiest=[
            (step.start, _charts.totals([step]))
            for step in heapq.nlargest(_FEW, busy, key=lambda step: sum(step.outcomes.values()))
        ],
        ahead=ahead,
        future=_charts.over_time(
            [(ahead.origin + timedelta(minutes=start)).astimezone(zone) for start in quarters],
            [{"ahead": peak} for peak in peaks],
            [f"at most {plural(peak, 'job')} in one minute" for peak in peaks],
        ),
    )


async def nodes(visit: Visit) -> Response:
    return await visit.show("nodes.html", nodes=await visit.store.nodes())


async def _ahead(visit: Visit) -> Forecast:
    """It reads every repeating job, so it is made once a minute, or after an action."""

    def minute() -> datetime:
        return visit.store.now().replace(second=0, microsecond=0)

    if (ahead := visit.kept.get(minute())) is None:
        groups, now = await visit.store.schedule_groups(), minute()
        origin = now - timedelta(minutes=now.minute % _QUARTER)
        ahead = await to_thread.run_sync(forecast, groups, origin, _FEW)
        visit.kept.clear()
        visit.kept[now] = ahead
    return ahead


async def _upcoming(visit: Visit, running: set[str]) -> list[Upcoming]:
    found = [
        Upcoming(name, None, group.schedule, group.next_fire_time)
        for group in await visit.store.schedule_groups(_SOONEST)
        for name in group.names
        if not (name in running and isinstance(group.schedule, FixedDelay))
    ]
    for job in await visit.store.jobs(state="scheduled", repeating=False, limit=_FEW):
        if job.next_fire_time:
            found.append(Upcoming(job.name, job.handler, None, job.next_fire_time))
    # What is overdue is among the problems, and must not hide what does come next.
    overdue = visit.store.now() - timedelta(minutes=1)
    return heapq.nsmallest(_FEW, found, key=lambda each: (each.time < overdue, each.time))


async def _jobs(visit: Visit, **filters: Any) -> Listing[StoredJob[Any]]:
    search, after = visit.typed("search"), visit.get("after")
    found = visit.store.jobs(search=search, after=after, limit=_ROWS + 1, **filters)
    return await _page(found, _ROWS, "cursor")


async def _named(visit: Visit, state: str, handler: str | None) -> list[StoredJob[Any]]:
    found = await visit.store.get(visit.typed("search") or "")
    if found and not found.repeating and found.state == state and handler in (None, found.handler):
        return [found]
    return []


async def _runs(visit: Visit, job: str | None, size: int) -> Listing[RunRecord]:
    outcome, after = visit.get("outcome"), visit.get("after")
    return await _page(
        visit.store.runs(job, outcome=outcome, after=after, limit=size + 1), size, "id"
    )


async def _page[T](reading: Awaitable[list[T]], size: int, cursor: str) -> Listing[T]:
    """A wrong filter is explained on its own page, which keeps what was typed."""
    try:
        rows = await reading
    except ValueError as error:
        return Listing(error=str(error), status=404 if isinstance(error, UnknownJob) else 400)
    return Listing(rows[:size], getattr(rows[size - 1], cursor) if len(rows) > size else None)


PAGES = {"": overview} | {
    page.__name__: page for page in (jobs, job, runs, run, one_offs, timeline, nodes)
}
