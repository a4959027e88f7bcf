"""The reads that several parts of the view need."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter
from typing import NamedTuple

from anytick._base.errors import UnknownJob
from anytick._base.values import no_such_job
from anytick._cluster.jobs import layout as jobs
from anytick._cluster.jobs.layout import NEVER, from_json
from anytick._cluster.jobs.link import Link
from anytick._cluster.view import layout
from anytick._cluster.view.layout import NodeRow
from anytick._stores.rows import Get, Keys, Operation, Place, Places, Queues, Row, Scan

PAGE = 1000


async def whole(
    link: Link, queue: str, *, start: int = 0, end: int = NEVER, most: int = NEVER
) -> list[Row]:
    """Read a queue page by page."""
    scan = partial(Scan, queue, start=start, end=end)
    return await _pages(link, scan, attrgetter("at", "key"), most, PAGE)


async def places(link: Link, queue: str, *, end: int = NEVER, most: int = NEVER) -> list[Place]:
    """As `whole`, but only where the rows stand."""
    return await _pages(link, partial(Places, queue, end=end), lambda place: place, most, 5 * PAGE)


async def _pages[T](
    link: Link,
    page: Callable[..., Operation[list[T]]],
    place: Callable[[T], Place],
    most: int,
    size: int,
) -> list[T]:
    found: list[T] = []
    while limit := min(size, most - len(found)):
        more = await link.ask(page(after=place(found[-1]) if found else None, limit=limit))
        found += more
        if len(more) < limit:
            break
    return found


async def queues(link: Link, stages: Sequence[str], kinds: Sequence[str]) -> dict[str, int]:
    """The jobs' queues of these stages and kinds that hold a row, each with its first time."""
    only = f"{kinds[0]}:" if len(kinds) == 1 else ""
    asked = [Queues(f"{stage}:{only}") for stage in stages]
    await link.call(asked)
    found = {queue: at for each in asked for queue, at in each.result.items()}
    return {queue: at for queue, at in found.items() if jobs.parts_of(queue)[1] in kinds}


async def code_times(link: Link, end: int, most: int) -> dict[str, int]:
    """The first of the next times that nodes have left in their code jobs' summaries, by name."""
    found = await places(link, layout.FAILING, end=end, most=most)
    found += await places(link, layout.PASSING, end=end, most=most)
    return {key[len(layout.SUMMARY) :]: at for at, key in sorted(found)[:most]}


async def nodes(link: Link) -> list[NodeRow]:
    rows = await whole(link, layout.NODES)
    now = link.now()
    return [NodeRow(row, now, link.is_shared) for row in rows]


async def live_nodes(link: Link) -> list[NodeRow]:
    return [node for node in await nodes(link) if node.alive]


class PauseOfAll(NamedTuple):
    """The present or last time that all jobs were paused."""

    since: int = 0
    until: int = 0

    @property
    def holds(self) -> bool:
        return self.until == NEVER

    @classmethod
    def of(cls, row: Row | None) -> PauseOfAll:
        note = from_json(row.note) if row else {}
        return cls(note.get("since", 0), note.get("until", 0))


async def pause_of_all(link: Link) -> PauseOfAll:
    return PauseOfAll.of((await link.ask(Get([layout.PAUSE_ALL])))[0])


async def unknown_job(link: Link, name: str) -> UnknownJob:
    """An error with the nearest names, from a sample that is small however many there are."""
    stages = (jobs.DECLARED, jobs.WAITING, jobs.RUNNING, jobs.PAUSED)
    found = await queues(link, stages, (jobs.CODE, jobs.REPEATING))
    some = [*found][:20]
    size = 500 if len(some) <= 4 else 2000 // len(some)  # comparing names is slow
    firsts = [Places(queue, limit=size) for queue in some]
    around = [
        Keys(jobs.JOB + name[:1], after=jobs.JOB + name, limit=20, reverse=reverse, bodies=False)
        for reverse in (False, True)
    ]
    await link.call([*firsts, *around])
    keys = [key for read in firsts for _, key in read.result]
    keys += [row.key for read in around for row in read.result]
    names = dict.fromkeys(key[len(jobs.JOB) :] for key in keys)
    return UnknownJob(no_such_job(name, (each for each in names if each != name)))
