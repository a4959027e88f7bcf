"""How nodes share a burst of locked ticks, in virtual time."""

from collections import Counter
from functools import partial

import anyio
import pytest

from anytick import At
from helpers import Line, at, noop

EVERY_10 = "*/10 * * * * *"


def add_all(scheduler, count, fn=noop):
    return [scheduler.add(fn, name=str(n), lock=True, cron=EVERY_10) for n in range(count)]


def tally(times):
    return Counter(round(time, 4) for time in times)


@pytest.fixture
def after_a_rival(node):
    """Gives a node that finds that another one has had its jobs."""

    async def make(count, fn=noop):
        add_all(rival := await node(), count)
        await anyio.sleep(1)
        await rival.drain()
        jobs = add_all(scheduler := await node(), count, fn)
        await anyio.sleep(8)
        return scheduler, jobs

    return make


async def test_portions_grow_until_a_node_that_is_alone_has_no_limit(after_a_rival, store, rec):
    await after_a_rival(400, rec.job(1))
    store.latency = 0.01
    await anyio.sleep(1.5)
    assert tally(rec.starts) == {10.01: 96, 10.02: 192, 10.03: 112}
    await anyio.sleep(20)
    assert max(rec.starts) == pytest.approx(30.02)
    assert len(rec.starts) == 1200


async def test_unlocked_ticks_pass_those_that_are_held_back(after_a_rival, store, rec):
    scheduler, _ = await after_a_rival(300)
    scheduler.add(rec.job(), cron=EVERY_10)
    store.fault = "frozen"
    await anyio.sleep(2)
    assert rec.starts == [10]


async def test_a_slow_store_holds_ticks_back_only_briefly(after_a_rival, store):
    _, jobs = await after_a_rival(300)
    store.latency = 2
    await anyio.sleep(1.24)
    assert Counter(job.deadline for job in jobs) == {20: 96, 10: 204}
    await anyio.sleep(0.02)
    assert Counter(job.deadline for job in jobs) == {20: 300}


@pytest.mark.parametrize("change", ["cancel", "pause", "jump", None])
async def test_a_tick_that_is_held_back_runs_once_unless_it_is_stopped(
    after_a_rival, clock, store, rec, change
):
    scheduler, jobs = await after_a_rival(100, rec.job())
    store.latency = 0.1
    await anyio.sleep(1.05)
    if change == "jump":  # which rebuilds the heap
        clock.step_wall(1)
    elif change:
        getattr(scheduler, change)(jobs[-1])
    await anyio.sleep(2)
    assert rec.dues == [10] * (99 if change in ("cancel", "pause") else 100)


class Distant(Line):
    delay = 0

    async def apply(self, steps):
        await anyio.sleep(self.delay)
        return await super().apply(steps)


@pytest.mark.parametrize(("refused", "start"), [(47, 10.03), (48, 10.065), (400, 10.065)])
async def test_a_node_gives_way_once_after_many_refusals(node, store, rec, refused, start):
    add_all(await node(), refused)
    await anyio.sleep(1)
    add_all(scheduler := await node(line := Distant(store)), refused)
    scheduler.add(partial(anyio.sleep, 0.5), name="ahead", lock=True, schedule=At(at(9.995)))
    scheduler.add(rec.job(), name="own", lock=True, schedule=At(at(10.02)))
    await anyio.sleep(8)
    line.delay = 0.01
    await anyio.sleep(2)
    assert rec.starts == pytest.approx([start], abs=1e-4)
