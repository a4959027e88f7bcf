"""Reading what has run."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter
from typing import Any

from anytick._cluster.jobs import layout as jobs
from anytick._cluster.jobs.layout import SECOND, Entry, from_json
from anytick._cluster.jobs.link import Link
from anytick._cluster.view import layout, reading
from anytick._cluster.view.layout import ENDED, HISTORY, HOUR, RunEntry, load_run, run_in, run_key
from anytick._cluster.view.values import Activity, RunOutcome, RunRecord
from anytick._model.cadence import moment
from anytick._stores.rows import Get, Keys, Places, Row, Scan

_MINUTE = 60 * SECOND


async def runs(
    link: Link, name: str | None, outcome: str | None, after: str | None, limit: int
) -> list[RunRecord]:
    def is_wanted(its_outcome: str, run: str) -> bool:
        return outcome in (None, its_outcome) and (after is None or run < after)

    # Those in flight are read first, so that a run which ends meanwhile is not missed.
    found = await in_flight(link) if outcome in (None, "running") else []
    if name is None:
        scans = [
            Keys(prefix, after=after and prefix + after, limit=limit, reverse=True, bodies=False)
            for prefix in (run_key(each) for each in ENDED if outcome in (None, each))
        ]
        await link.call(scans)
        keys = [row.key for scan in scans for row in scan.result]
    else:
        keys, kept, is_known = await _of_job(link, name)
        found = [run for run in found if name in (run.job, None if is_known else run.handler)]
        found += kept
        if not (keys or found or is_known or await _is_handler(link, name)):
            raise await reading.unknown_job(link, name)
    places = sorted(((*key.split(":", 2)[:0:-1], key) for key in keys), reverse=True)
    keys = [key for run, its_outcome, key in places if is_wanted(its_outcome, run)][:limit]
    found += filter(None, map(run_in, await link.ask(Get(keys)) if keys else ()))
    newest = sorted({run.id: run for run in found}.values(), key=attrgetter("id"), reverse=True)
    return [run for run in newest if is_wanted(run.outcome, run.id)][:limit]


async def run(link: Link, run_id: str, name: str | None) -> RunRecord | None:
    found = await in_flight(link)
    if name is not None:
        found += _kept(*await link.ask(Get([jobs.JOB + name, layout.SUMMARY + name])))
    found += filter(None, map(run_in, await link.ask(Get([run_key(o, run_id) for o in ENDED]))))
    return next((each for each in reversed(found) if each.id == run_id), None)


async def in_flight(link: Link) -> list[RunRecord]:
    return [run for node in await reading.live_nodes(link) for run in node.runs()]


async def recent(link: Link, names: Sequence[str]) -> dict[str, list[tuple[str, RunOutcome]]]:
    rows = await link.ask(Get([layout.SUMMARY + name for name in names]))
    texts = (str(from_json(row.note).get("recent", "")) if row else "" for row in rows)
    found: dict[str, Any] = {
        name: [each.partition(":")[::2] for each in text.split()]
        for name, text in zip(names, texts, strict=True)
    }
    return found


async def activity(link: Link, span: float, step: float) -> list[Activity]:
    width = round(step * SECOND)
    last = link.now() // width
    steps = range(last - round(span / step) + 1, last + 1)
    counts = {index: defaultdict[RunOutcome, int](int) for index in steps}
    hours = await reading.whole(link, layout.ACTIVITY, start=steps.start * width // HOUR * HOUR)
    for hour, rows in groupby(hours, attrgetter("at")):  # each node has a row
        by_minute = {str(n): counts.get((hour + n * _MINUTE) // width) for n in range(60)}
        for row in rows:
            for minute, outcomes in from_json(row.body).items():
                if (step_counts := by_minute.get(minute)) is not None:
                    for outcome in outcomes:
                        step_counts[outcome] += outcomes[outcome]
    return [Activity(moment(index * width / SECOND), dict(counts[index])) for index in steps]


def last_run(entry: Entry) -> RunRecord | None:
    """What a one-off's own row tells of the run that it ended with."""
    row, name = entry.row, entry.name
    if entry.kind == jobs.REPEATING or entry.stage not in (jobs.SUCCEEDED, jobs.FAILED):
        return None
    run_id, duration = layout.run_id(row.fence, name, row.holder), max(0, row.at - row.fence)
    return load_run(
        RunEntry(
            *(run_id, name, entry.handler, entry.due, row.fence, duration / SECOND),
            *(entry.number("attempt"), row.holder, entry.stage, entry.note.get("error")),
        )
    )


async def _of_job(link: Link, name: str) -> tuple[list[str], list[RunRecord], bool]:
    """A job's keys in the history, its runs that outlast those, and whether it is in the store."""
    get, own = Get([jobs.JOB + name, layout.SUMMARY + name]), _newest(layout.job_history(name))
    await link.call([get, own])
    job, summary = get.result
    places = own.result
    if job is not None:
        _, kind, handler = jobs.parts_of(job.queue)
        if kind == jobs.ONCE:
            queue = layout.handler_history(handler)
            shared = Scan(queue, limit=HISTORY, reverse=True, bodies=False)
            places += [(row.at, row.key) for row in await link.ask(shared) if row.note == name]
    elif not places:
        places = await link.ask(_newest(layout.handler_history(name)))
    return [key for _, key in places], _kept(job, summary), job is not None


async def _is_handler(link: Link, name: str) -> bool:
    return any(name in node.handlers for node in await reading.nodes(link))


def _newest(queue: str) -> Places:
    return Places(queue, limit=HISTORY, reverse=True)


def _kept(job: Row | None, summary: Row | None) -> list[RunRecord]:
    success = summary and load_run(from_json(summary.note).get("success"))
    return [run for run in (job and last_run(Entry(job)), success, run_in(summary)) if run]
