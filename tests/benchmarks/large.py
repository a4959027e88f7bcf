"""Calls, commands and pages on a large store: `large.py URL SCALE RUNS`. It prints ms as JSON."""

import gc
import json
import random
import statistics
import subprocess
import sys
import time
import tracemalloc
from functools import partial

import anyio
import httpx2 as httpx

import filling
from anytick import current_run, handler, open_scheduler, open_store
from anytick.web import dashboard

PAGES = {
    "overview": "",
    "jobs": "jobs",
    "jobs, paused": "jobs?state=paused",
    "jobs, a search that finds none": "jobs?search=nothing",
    "jobs, a label that finds none": "jobs?label=nothing",
    "a job": "job?name=job:0",
    "an unknown job": "job?name=jbo:0",
    "a one-off": "job?name=once:1",
    "runs": "runs",
    "runs, failed": "runs?outcome=failed",
    "a run": "run?id={run}",
    "one-offs, failed": "one_offs",
    "one-offs, waiting": "one_offs?state=scheduled",
    "one-offs, a search": "one_offs?state=scheduled&search=nothing",
    "timeline": "timeline",
    "nodes": "nodes",
    "overview, all jobs overdue": "",
}


@handler(name=filling.HANDLERS[0])
async def lateness(*_: object) -> float:
    return time.time() - current_run().due.timestamp()


async def median_ms(call, repeat=5):
    times = []
    for _ in range(repeat):
        start = time.perf_counter()
        await call()
        times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times)


async def calls(store):
    async def add():
        names.append((await store.call_later(random.uniform(1e5, 1e6), lateness)).name)

    async def delays():
        return [await (await store.call_later(0.03, lateness)).wait() for _ in range(20)]

    names = []
    figures = {"add, ms": await median_ms(add, 300)}
    figures["get, ms"] = await median_ms(lambda: store.get(random.choice(names)), 300)
    async with open_scheduler(lateness, store=store):
        figures["a due job starts after, ms"] = 1000 * statistics.median(await delays())
    tracemalloc.start()
    async with open_scheduler(lateness, store=store):
        await delays()
        gc.collect()
        figures["a node's memory, kB"] = tracemalloc.get_traced_memory()[0] / 1000
    tracemalloc.stop()
    return figures


async def lists(store, url):
    asked = {
        "jobs()": store.jobs,
        'jobs(state="scheduled")': partial(store.jobs, state="scheduled"),
        "jobs(handler=…)": partial(store.jobs, handler=filling.HANDLERS[1]),
        "jobs(after=…)": partial(store.jobs, after="once:5"),
        "runs()": store.runs,
        "runs(job)": partial(store.runs, "job:0"),
        "problems()": store.problems,
    }
    for name in ("status", "runs", "check"):
        command = [sys.executable, "-m", "anytick", name, "--store", url]
        asked[f"anytick {name}"] = partial(anyio.to_thread.run_sync, partial(quietly, command))
    return {f"`{name}`": await median_ms(call) for name, call in asked.items()}


def quietly(command):
    done = subprocess.run(command, capture_output=True)
    assert not done.stderr, done.stderr


async def pages(store, repeating):
    async def get():
        # A new one each time, so that the timeline has no forecast to use again.
        transport = httpx.ASGITransport(dashboard(store, authorize=lambda request: True))
        async with httpx.AsyncClient(transport=transport, base_url="http://dashboard") as client:
            start = time.perf_counter()
            response = await client.get(path.format(run=run.id))
        assert response.status_code == (404 if "unknown" in title else 200), title
        return 1000 * (time.perf_counter() - start)

    figures, [run] = {}, await store.runs(outcome="failed", limit=1)
    for title, path in PAGES.items():  # noqa: B007
        if "overdue" in title:
            await filling.repeating(store, repeating, overdue=True)
        await filling.nodes(store, repeating)
        times = [await get() for _ in range(7)]
        figures[title] = [statistics.median(times), max(times)]
    return figures


async def main(url, scale, runs):
    repeating = round(10_000 * scale)
    async with open_store(url, volatile=True) as store:
        figures = {"empty": await calls(store)}
        await filling.one_offs(store, round(1_000_000 * scale))
        figures["large"] = await calls(store)
        await filling.history(store, repeating, runs)
        await filling.repeating(store, repeating)
        await filling.nodes(store, repeating)
        figures |= {"lists": await lists(store, url), "pages": await pages(store, repeating)}
    print(json.dumps(figures))


if __name__ == "__main__":
    anyio.run(main, sys.argv[1], float(sys.argv[2]), int(sys.argv[3]))
