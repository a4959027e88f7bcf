import gc
import itertools
import math
import tracemalloc
import weakref
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import anyio
import pytest

from anytick import (
    After,
    At,
    Every,
    JobCancelled,
    RepeatingJob,
    ScheduledJob,
    current_run,
    open_scheduler,
)
from helpers import at, logged, noop


async def test_timers_fire_in_order_of_time(scheduler):
    calls = []

    async def note(name, *, delay):
        calls.append((anyio.current_time(), name, delay))

    scheduler.call_later(30, note, "later", delay=1)
    await anyio.sleep(1)
    scheduler.call_at(at(20), note, "at", delay=2)
    scheduler.schedule(After(timedelta(seconds=9)), note, "after", delay=3)
    scheduler.call_every(25, note, "every", delay=4)
    await anyio.sleep(40)
    assert calls == [(10, "after", 3), (20, "at", 2), (26, "every", 4), (30, "later", 1)]


async def test_no_delay_and_past_times_run_on_a_later_turn(scheduler, rec):
    jobs = [scheduler.call_later(0, rec.job()), scheduler.call_at(at(-99), rec.job())]
    assert rec.starts == []
    for job in jobs:
        await job.wait()
    assert (rec.starts, sorted(rec.dues)) == ([0, 0], [-99, 0])


async def test_handles(scheduler):
    once, again = scheduler.call_later(5, noop), scheduler.call_every(7, noop)
    assert (type(once), type(again)) == (ScheduledJob, RepeatingJob)
    assert (once.name, once.schedule, once.deadline) == ("helpers.noop", After(5), 5)
    assert (again.schedule, again.next_fire_time) == (Every(7), at(7))
    assert once.id != again.id
    assert scheduler.jobs == (once, again)
    await anyio.sleep(8)
    assert (once.deadline, once.next_fire_time, again.deadline) == (None, None, 14)
    assert scheduler.jobs == (again,)


async def test_a_one_off_is_listed_until_its_run_begins(scheduler):
    async def look():
        return scheduler.jobs, scheduler.cancel(current_run().job)

    assert await scheduler.call_later(1, look).wait() == ((), False)


async def test_every_waiter_gets_the_result_even_after_the_block(clock):
    results = []

    async def wait(job):
        results.append(await job.wait())

    async with open_scheduler() as scheduler, anyio.create_task_group() as group:
        job = scheduler.call_later(5, pow, 2, 10)
        group.start_soon(wait, job)
        group.start_soon(wait, job)
        with anyio.move_on_after(1):
            await job.wait()
    await wait(job)
    assert results == [1024] * 3


async def test_wait_raises_the_jobs_own_exception(scheduler, rec):
    error = KeyError("x")
    job = scheduler.call_later(1, rec.job(0, error))
    depths = []
    for _ in range(3):
        with pytest.raises(KeyError) as caught:
            await job.wait()
        assert caught.value is error
        depths.append(len(caught.traceback))
    assert len(set(depths)) == 1
    assert rec.errors == [error]


async def test_cancel(scheduler, rec):
    job, slow = scheduler.call_later(5, rec.job()), scheduler.call_every(1, rec.job(10))
    async with open_scheduler() as other:
        assert other.cancel(job) is False
    await anyio.sleep(1.5)
    assert [scheduler.cancel(j) for j in (job, job, slow, slow)] == [True, False, True, False]
    with pytest.raises(JobCancelled):
        await job.wait()
    await anyio.sleep(20)
    assert (rec.starts, rec.ends, scheduler.jobs) == ([1], [11], ())


async def test_cancel_drops_a_tick_that_waits_for_a_slot(scheduler, rec):
    job = scheduler.add(rec.job(15), fixed_rate=10)
    await anyio.sleep(12)
    scheduler.cancel(job)
    await anyio.sleep(50)
    assert (rec.starts, rec.skips) == ([0], [(10, "cancelled")])


def test_at_keeps_its_time_in_utc():
    berlin = datetime(2030, 1, 1, 1, tzinfo=ZoneInfo("Europe/Berlin"))
    assert At(berlin).when.isoformat() == "2030-01-01T00:00:00+00:00"


async def test_a_far_off_timer_can_be_shown(scheduler):
    assert scheduler.call_later(1e300, noop).next_fire_time.year == 9999


class Listed:
    """Answers from a list, and notes the questions."""

    def __init__(self, *answers, repeating=True):
        self.answers, self.repeating, self.asked = list(answers), repeating, []

    def next_deadline(self, previous, now):
        self.asked.append((previous, now))
        answer = self.answers.pop(0)
        if isinstance(answer, Exception):
            raise answer
        return answer


async def test_a_custom_schedule_is_asked_before_the_due_tick_runs(scheduler):
    schedule, seen = Listed(-5, 3, 7, None), []

    async def job():
        seen.append((anyio.current_time(), current_run().job.deadline))

    scheduler.schedule(schedule, job)
    await anyio.sleep(10)
    assert seen == [(0, 3), (3, 7), (7, None)]
    assert schedule.asked == [(None, 0), (0, 0), (3, 3), (7, 7)]
    assert scheduler.jobs == ()


async def test_a_custom_one_off_is_asked_once(scheduler):
    schedule = Listed(4, repeating=False)
    assert await scheduler.schedule(schedule, pow, 2, 3).wait() == 8
    assert schedule.asked == [(None, 0)]


async def test_a_schedule_that_is_exhausted_from_the_start(scheduler):
    once = scheduler.schedule(Listed(None, repeating=False), noop)
    again = scheduler.add(noop, schedule=Listed(None), name="x")
    assert (scheduler.jobs, again.deadline, scheduler.get("x")) == ((), None, None)
    with pytest.raises(JobCancelled):
        await once.wait()


@pytest.mark.parametrize("answer", [ValueError("boom"), math.nan, math.inf])
async def test_a_schedule_that_fails_at_registration(scheduler, answer):
    with pytest.raises(ValueError, match=r"boom|answered"):
        scheduler.add(noop, schedule=Listed(answer), name="x")
    assert (scheduler.jobs, scheduler.get("x")) == ((), None)


@pytest.mark.parametrize("answer", [ValueError("boom"), 5, 4, math.nan, math.inf, "soon"])
async def test_a_schedule_that_fails_later_retires_its_job(scheduler, rec, caplog, answer):
    scheduler.schedule(Listed(5, answer), rec.job())
    await anyio.sleep(10)
    assert (rec.starts, scheduler.jobs) == ([5], ())
    assert len(logged(caplog)) == 1


@pytest.mark.parametrize("later", [None, at(5), datetime(2040, 1, 1)])
async def test_a_custom_civil_schedule_that_ends_or_errs(scheduler, rec, caplog, later):
    class Once:
        def next_after(self, instant):
            return at(5) if instant < at(5) else later

    scheduler.schedule(Once(), rec.job())
    await anyio.sleep(10)
    assert (rec.starts, scheduler.jobs) == ([5], ())
    assert len(logged(caplog)) == (later is not None)


@pytest.mark.parametrize("end", ["runs", "fails", "is cancelled", "is submitted"])
async def test_nothing_of_a_finished_job_is_kept(clock, end):
    class Payload:
        async def __call__(self, argument):
            if end == "fails":
                raise ValueError

    async with open_scheduler(on_error=lambda error, run: None) as scheduler:
        scheduler.call_later(99, noop)
        fn, argument = Payload(), Payload()
        if end == "is submitted":
            job = scheduler.submit(fn, argument)
        else:
            job = scheduler.call_later(200 if end == "is cancelled" else 1, fn, argument)
        references = [weakref.ref(x) for x in (fn, argument, job)]
        await anyio.sleep(2)
        scheduler.cancel(job)
        del fn, argument, job
        gc.collect()
        assert [reference() for reference in references] == [None] * 3


async def test_arming_and_cancelling_does_not_grow_memory(clock):
    async with open_scheduler() as scheduler:
        scheduler.call_later(1, noop)
        tracemalloc.start()
        try:
            for _ in range(30_000):
                scheduler.cancel(scheduler.call_later(1000, noop))
            assert tracemalloc.get_traced_memory()[1] < 50_000
        finally:
            tracemalloc.stop()


async def test_a_burst_leaves_turns_for_the_applications_tasks(clock):
    done, seen = [], [0]

    async def job():
        done.append(None)

    async with open_scheduler() as scheduler:
        for _ in range(10_000):
            scheduler.call_later(0, job)
        while len(done) < 10_000:
            await anyio.lowlevel.checkpoint()
            seen.append(len(done))
    assert max(after - before for before, after in itertools.pairwise(seen)) <= 100
