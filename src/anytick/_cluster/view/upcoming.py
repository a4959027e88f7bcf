"""The repeating jobs that are due first, grouped by the times at which they fire."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import UTC
from itertools import batched, chain

import msgspec

from anytick._base.loops import side_by_side
from anytick._cluster.jobs import layout as jobs
from anytick._cluster.jobs.layout import JOB, NEVER, SECOND, Entry, from_json
from anytick._cluster.jobs.link import Link
from anytick._cluster.view import layout, reading
from anytick._cluster.view.values import ScheduleGroup
from anytick._model.cadence import moment
from anytick._stores.rows import Get, Row

type _Next = tuple[int, str, bytes, int]
"""A job's next time, its name, its schedule, and the second of its tick without jitter.

Keeping the rows instead, or snapshots, would take twice as long.
"""


class _Spec(msgspec.Struct):
    """What matters here of a job's body. The rest of it is not parsed."""

    schedule: msgspec.Raw = msgspec.Raw(b"null")
    text: str = ""
    repeating: bool = True


_parse_spec = msgspec.json.Decoder(_Spec).decode


async def schedule_groups(link: Link, limit: int) -> list[ScheduleGroup]:
    # The store works on one's call while this process parses the other's.
    found = await side_by_side(lambda: _stored(link, limit), lambda: _in_code(link, limit))
    members = defaultdict[tuple[bytes, int], list[_Next]](list)
    for job in sorted(chain(*found))[:limit]:
        members[job[2:]].append(job)
    groups = []
    for (text, _), alike in members.items():
        schedule = jobs.schedule_in(from_json(text.decode()))
        first = moment(alike[0][0] / SECOND, getattr(schedule, "zone", UTC))
        names = sorted([job[1] for job in alike])
        groups.append(ScheduleGroup(schedule, first, len(names), tuple(names[:5])))
    return groups


async def _stored(link: Link, limit: int) -> list[_Next]:
    found: list[_Next] = []
    for queue in await reading.queues(link, (jobs.WAITING,), (jobs.REPEATING,)):
        end = found[-1][0] if len(found) == limit else NEVER - 1
        rows = await reading.whole(link, queue, end=end, most=limit)
        found = sorted([*found, *_parse((row.at, row) for row in rows)])[:limit]
    return found


async def _in_code(link: Link, limit: int) -> list[_Next]:
    found: list[_Next] = []
    times = await reading.code_times(link, NEVER - 1, limit)
    for names in batched(times, reading.PAGE, strict=False):
        rows = zip(names, await link.ask(Get([JOB + name for name in names])), strict=True)
        found += _parse((times[n], row) for n, row in rows if row and row.queue == layout.CODE_JOBS)
    return found


def _parse(rows: Iterable[tuple[int, Row]]) -> Iterator[_Next]:
    for at, row in rows:
        try:
            spec = _parse_spec(row.body)
        except ValueError, RecursionError:
            spec = _Spec()
        if spec.repeating:
            jitter = Entry(row).number("jitter") if row.note else 0
            schedule = bytes(spec.schedule)
            if schedule == b"null":  # one of the application's own is known only by its words
                schedule = spec.text.encode()
            yield at, row.key[len(JOB) :], schedule, (at - jitter) // SECOND
