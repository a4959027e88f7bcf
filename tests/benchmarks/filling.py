"""Fills a store by writing rows as nodes would leave them: running the jobs would take hours.

Half of the repeating jobs are in code. Each handler and one job in a hundred has a full history.
"""

import itertools
from datetime import UTC, datetime

from anytick import CronSchedule, Every
from anytick._cluster.jobs import layout as jobs
from anytick._cluster.jobs.layout import JOB, SECOND, queue_of, to_json
from anytick._cluster.jobs.schedules import dump_schedule
from anytick._cluster.view import layout
from anytick._stores.rows import ANY, Put, Write
from anytick.lowlevel import side_by_side

HANDLERS = [f"handler{number}" for number in range(10)]
NODES = [f"host{number}:1:00000{number}" for number in range(10)]
ZONES = ["UTC", "Europe/Berlin", "America/New_York", "Asia/Tokyo"]
ERROR = ["OSError", "OSError: no route", "Traceback (most recent call last):\n" + "  line\n" * 200]


def schedule_of(number):
    """Daily at one of 240 times in four zones, hourly, every five minutes, or an interval."""
    kind, spread = number // 2 % 10, number // 20
    if kind < 6:
        return CronSchedule(f"{spread % 10 * 6} {spread % 240 // 10} * * *", ZONES[kind % 4])
    if kind < 9:
        return CronSchedule(f"{spread % 60} * * * *" if kind < 8 else "*/5 * * * *")
    return Every(300 * (1 + spread % 12))


def runs_of(name, handler, count, now):
    for index in range(count):
        started, node = now - (count - index) * 60 * SECOND, NODES[index % 10]
        outcome, error = ("failed", ERROR) if index % 50 == 25 else ("succeeded", None)
        run_id = layout.run_id(started, name, node)
        yield layout.RunEntry(run_id, name, handler, started, started, 1.5, 1, node, outcome, error)


def _history(repeating, runs, now):
    for handler in HANDLERS:
        for run in runs_of(f"ended:{handler}", handler, layout.HISTORY, now):
            yield layout.put_run(run, layout.handler_history(handler))
    # In this order each write meets few pages of either index, which fills much more quickly.
    numbers = sorted(range(repeating), key=lambda number: layout.digest(f"job:{number}"))
    for some in itertools.batched(numbers, 100, strict=False):
        each = [runs_of(f"job:{n}", None, runs if n % 100 else layout.HISTORY, now) for n in some]
        for run in filter(None, itertools.chain.from_iterable(itertools.zip_longest(*each))):
            yield layout.put_run(run, layout.job_history(run.job))


def _one_offs(count, now):
    for number in range(count):
        handler, body = HANDLERS[number // 100 % 10], f'{{"call":[[{number},"Your trial ends"]]}}'
        stage, at, note = jobs.WAITING, now + 86_400 * SECOND + number * SECOND, ""
        if number % 100 == 0:
            stage, at, note = jobs.FAILED, now - number, to_json({"attempt": 3, "error": ERROR})
        yield Put(f"{JOB}once:{number}", ANY, queue_of(stage, jobs.ONCE, handler), at, body, note)


def _repeating_jobs(count, now):
    time = datetime.fromtimestamp(now / SECOND + 120, UTC)  # none falls overdue meanwhile
    for number in range(count):
        name, schedule = f"job:{number}", schedule_of(number)
        first = time.timestamp() + number % 300
        if isinstance(schedule, CronSchedule):
            first = schedule.next_after(time).timestamp()
        at, spec = round(first * SECOND), {"schedule": dump_schedule(schedule), "labels": ["a"]}
        if number % 2:
            queue = queue_of(jobs.WAITING, jobs.REPEATING, HANDLERS[number // 2 % 10])
            yield Put(JOB + name, ANY, queue, at, to_json({"call": [[number]], **spec}), "")
        else:
            spec |= {"text": str(schedule), "repeating": True, "options": {"lock": True}}
            yield Put(JOB + name, ANY, layout.CODE_JOBS, 0, to_json(spec), "")
        # The last run of one job in five hundred has failed.
        runs = runs_of(name, None, 20 if number % 500 else 26, now)
        summary = layout.summarize(None, name, runs, jobs.NEVER if number % 2 else at)
        yield summary._replace(expect=ANY)


def _activity(now):
    body = to_json({minute: {"succeeded": 40, "failed": 1} for minute in range(60)})
    for node, hour in itertools.product(NODES, range(-24, 1)):
        hour += now // layout.HOUR
        yield Put(f"activity:{hour}:{node}", ANY, layout.ACTIVITY, hour * layout.HOUR, body)


def _heartbeats(repeating, now):
    digests = " ".join(layout.digest(f"job:{number}") for number in range(0, repeating, 2))
    for node in NODES:
        about = {"host": node[:5], "started": now, "handlers": HANDLERS, "jobs": digests}
        runs = [run._replace(outcome="running") for run in runs_of("job:2", None, 20, now + 1)]
        note = to_json({"running": len(runs), "runs": runs})
        yield Put(f"node:{node}", ANY, layout.NODES, now, to_json(about), note)


async def _write(store, puts):
    async def write():
        while chunk := [*itertools.islice(puts, 2000)]:
            await store._link.ask(Write(chunk))

    await side_by_side(write, write)


async def one_offs(store, count):
    await _write(store, _one_offs(count, store._link.now()))


async def history(store, repeating, runs):
    await _write(store, _history(repeating, runs, store._link.now()))
    await _write(store, _activity(store._link.now()))


async def repeating(store, count, overdue=False):
    await _write(store, _repeating_jobs(count, store._link.now() - overdue * 48 * layout.HOUR))


async def nodes(store, repeating):
    await _write(store, _heartbeats(repeating, store._link.now()))
