"""What a person should look at."""

from datetime import timedelta
from functools import lru_cache, partial

from anytick._base.loops import side_by_side
from anytick._cluster.jobs import layout as jobs
from anytick._cluster.jobs.layout import EXTRA, JOB, ONCE, REPEATING, SECOND, Entry, parts_of
from anytick._cluster.jobs.link import Link
from anytick._cluster.view import history, layout, reading
from anytick._cluster.view.layout import SUMMARY, NodeRow
from anytick._cluster.view.listing import MAX_COUNT
from anytick._cluster.view.values import Problem
from anytick._stores.rows import Count, Get, Scan

OVERDUE = 60 * SECOND
_MOST = 100
"""Of one handler's repeating jobs, so many are named."""
_ORDER = ("no_node", "overdue", "stuck", "failing")


async def problems(link: Link) -> list[Problem]:
    nodes, pause = await reading.live_nodes(link), await reading.pause_of_all(link)
    now = link.now()
    readings = [partial(_failing, link), partial(_failed_one_offs, link)]
    if pause.until < now - OVERDUE:
        readings += [partial(late, link, nodes, now) for late in (_late_in_store, _late_in_code)]
    found = [problem for some in await side_by_side(*readings) for problem in some]
    for run in (run for node in nodes for run in node.runs() if run.stuck):
        detail = f"its run on {run.node} has been going for {_span(int(run.duration))}"
        found.append(Problem(run.job, "stuck", detail, run.id, run.handler))
    return sorted(found, key=lambda problem: (_ORDER.index(problem.kind), problem.job))


async def _late_in_store(link: Link, nodes: list[NodeRow], now: int) -> list[Problem]:
    heads = await reading.queues(link, (jobs.WAITING, jobs.RUNNING), (ONCE, EXTRA, REPEATING))
    late = [queue for queue, at in heads.items() if at < now - OVERDUE]
    found = []
    for entry, count in await _samples(link, late, now - OVERDUE - 1):
        if entry.kind == EXTRA:
            has_node = any(layout.digest(entry.handler) in node.jobs for node in nodes)
        else:
            has_node = any(entry.handler in node.handlers for node in nodes)
        found.append(_late(entry.name, now - entry.at, has_node, entry.handler, count))
    return found


async def _late_in_code(link: Link, nodes: list[NodeRow], now: int) -> list[Problem]:
    if not (late := await reading.code_times(link, now - OVERDUE - 1, 10_000)):
        return []
    running = {run.job for node in nodes for run in node.runs()}
    with_node = frozenset[str]().union(*{node.jobs for node in nodes})
    declared = (key[len(JOB) :] for _, key in await reading.places(link, layout.CODE_JOBS))
    return [
        _late(name, now - late[name], layout.digest(name) in with_node)
        for name in declared
        if name in late and name not in running
    ]


async def _failing(link: Link) -> list[Problem]:
    summaries, found = await link.ask(Scan(layout.FAILING, limit=1000)), []
    rows = await link.ask(Get([JOB + summary.key[len(SUMMARY) :] for summary in summaries]))
    for summary, row in zip(summaries, rows, strict=True):
        job, run = row and Entry(row), layout.run_in(summary)
        if job and run and job.is_active and job.kind in (jobs.CODE, REPEATING):
            detail = f"its last run, due {run.due:%Y-%m-%d %H:%M:%S} UTC, ended in {run.error}"
            found.append(Problem(job.name, "failing", detail, run.id, run.handler))
    return found


async def _failed_one_offs(link: Link) -> list[Problem]:
    failed = await reading.queues(link, (jobs.FAILED,), (ONCE, EXTRA))
    found = []
    for entry, count in await _samples(link, [*failed], jobs.NEVER):
        run, error = history.last_run(entry), entry.note.get("error", ["", "an error"])[1]
        detail = f"it ended in {error}, and waits to be retried or cancelled"
        detail += _others(entry.handler, count)
        run_id = run.id if run else None
        found.append(Problem(entry.name, "failing", detail, run_id, entry.handler, count))
    return found


async def _samples(link: Link, queues: list[str], end: int) -> list[tuple[Entry, int]]:
    """The first jobs of each queue. The last of them stands for the rest, too."""
    scans = [
        Scan(queue, end=end, limit=_MOST if parts_of(queue)[1] == REPEATING else 1)
        for queue in queues
    ]
    counts = [Count(queue, end=end, limit=MAX_COUNT) for queue in queues]
    await link.call([*scans, *counts])
    return [
        (Entry(row), max(1, count.result - index) if row is scan.result[-1] else 1)
        for scan, count in zip(scans, counts, strict=True)
        for index, row in enumerate(scan.result)
    ]


def _late(
    name: str, by: int, has_node: bool, handler: str | None = None, count: int = 1
) -> Problem:
    detail = f"it is {_span(by // SECOND)} overdue"
    if not has_node:
        detail += f", and no live node has {handler or 'it'}"
    kind = "overdue" if has_node else "no_node"
    return Problem(name, kind, detail + _others(handler, count), None, handler, count)  # type: ignore[arg-type]


def _others(handler: str | None, count: int) -> str:
    return f"; so too {count - 1:,} more of {handler}" if count > 1 else ""


@lru_cache(maxsize=1024)  # when nodes are down, thousands of jobs are late by a few spans
def _span(seconds: int) -> str:
    return str(timedelta(seconds=seconds))
