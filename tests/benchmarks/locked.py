"""Locked jobs that are all due in the same second, on real stores and in real processes."""

import json
import os
import subprocess
import sys
import time
import uuid
from datetime import UTC, datetime
from functools import partial

import anyio

PERIOD = 3
starts = []


async def job():
    starts.append(time.time())
    await anyio.lowlevel.checkpoint()


def report(cpu):
    print(json.dumps([starts, cpu]), flush=True)


async def anytick_node(kind, url, namespace, size, with_store=False, recording=True):
    import anytick
    from anytick import Every, open_scheduler
    from anytick.locks import PostgresAdvisoryLock, as_provider

    make = PostgresAdvisoryLock if kind == "advisory" else as_provider
    options = {"lock": make(url, namespace=namespace)}
    if with_store:
        options["store"] = anytick.open_store(url, namespace=namespace, volatile=True)
    async with open_scheduler(**options) as scheduler:
        if not recording:
            scheduler._engine.reports.witness = None
        print("ready", flush=True)
        first = float(await anyio.to_thread.run_sync(sys.stdin.readline))
        schedule = Every(PERIOD * max(1, size // 3000), datetime.fromtimestamp(first, UTC))
        for n in range(size):
            scheduler.add(job, schedule=schedule, name=f"job {n}", lock=True)
        await anyio.sleep(first - 0.1 - time.time())
        cpu = time.process_time()
        await anyio.sleep(schedule.interval - 0.5)
        report(time.process_time() - cpu)


async def apscheduler4_node(kind, url, namespace, size):
    from apscheduler import AsyncScheduler
    from apscheduler.datastores.sqlalchemy import SQLAlchemyDataStore
    from apscheduler.triggers.date import DateTrigger

    store = SQLAlchemyDataStore(url.replace("postgresql:", "postgresql+asyncpg:"))
    async with AsyncScheduler(store) as scheduler:
        scheduler.task_defaults.max_running_jobs = None
        print("ready", flush=True)
        first = float(await anyio.to_thread.run_sync(sys.stdin.readline))
        for _ in range(size):
            await scheduler.add_schedule(job, DateTrigger(datetime.fromtimestamp(first, UTC)))
        assert time.time() < first, "adding the jobs took too long"
        await scheduler.start_in_background()
        cpu = time.process_time()
        while len(starts) < size:
            await anyio.sleep(0.1)
        await anyio.sleep(2)
        report(time.process_time() - cpu)
        os._exit(0)


def measure(python, contender, kind, url, nodes, size, env=None):
    """The time from due until the last job has started, and the nodes' CPU time for each job."""
    command = [python, __file__, contender, kind, url, uuid.uuid4().hex, str(size)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    processes = [subprocess.Popen(command, env=env, **pipes) for _ in range(nodes)]
    try:
        for process in processes:
            assert process.stdout.readline() == "ready\n"
        to_register = size / 100 if contender == "APScheduler 4" else size * nodes / 5000
        due = int(time.time() + to_register) + 2
        for process in processes:
            print(due, file=process.stdin, flush=True)
        reports = [json.loads(process.communicate()[0]) for process in processes]
    finally:
        for process in processes:
            process.kill()
    started = [when for starts, _ in reports for when in starts]
    assert len(started) == size, f"{len(started)} runs of {size} jobs"
    return max(started) - due, sum(cpu for _, cpu in reports) / size


if __name__ == "__main__":
    contender, *arguments, size = sys.argv[1:]
    node = apscheduler4_node if contender == "APScheduler 4" else anytick_node
    if "store" in contender:
        node = partial(node, with_store=True, recording="unrecorded" not in contender)
    anyio.run(node, *arguments, int(size), backend="trio" if "trio" in contender else "asyncio")
