import math
from datetime import timedelta

import anyio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from anytick import Every, open_scheduler
from helpers import at, logged


@pytest.mark.parametrize(
    ("options", "duration", "starts"),
    [
        ({"fixed_rate": 10}, 4, [0, 10, 20, 30, 40]),
        ({"fixed_rate": timedelta(seconds=10), "initial_delay": 3}, 4, [3, 13, 23, 33, 43]),
        ({"fixed_rate": 10}, 15, [0, 15, 30]),
        ({"fixed_rate": 10, "overlap": "skip"}, 15, [0, 20, 40]),
        ({"fixed_rate": 10, "overlap": "replace"}, 15, [0, 10, 20, 30, 40]),
        ({"fixed_rate": 10, "concurrent": 2}, 15, [0, 10, 20, 30, 40]),
        ({"fixed_rate": 10, "concurrent": 2}, 25, [0, 10, 25, 35]),
        ({"fixed_rate": 10, "concurrent": math.inf}, 99, [0, 10, 20, 30, 40]),
        ({"fixed_rate": 10, "zone": "Asia/Tokyo"}, 0, [0, 10, 20, 30, 40]),
        ({"fixed_delay": 10}, 4, [0, 14, 28, 42]),
        ({"fixed_delay": 10, "initial_delay": 5}, 4, [5, 19, 33]),
        ({"fixed_delay": 0}, 20, [0, 20, 40]),
        ({"cron": "*/10 * * * * *"}, 4, [10, 20, 30, 40]),
        ({"cron": "*/10 * * * * *", "initial_delay": 25}, 4, [10, 20, 30, 40]),
        ({"cron": "*/10 * * * * *"}, 15, [10, 30]),
        ({"cron": "*/10 * * * * *", "overlap": "wait"}, 15, [10, 25, 40]),
        ({"schedule": Every(10)}, 4, [10, 20, 30, 40]),
        ({"schedule": Every(10)}, 15, [10, 30]),
        ({"schedule": Every(20, start=0)}, 4, [0, 20, 40]),
        ({"schedule": Every(20, start=at(3))}, 4, [3, 23, 43]),
        ({"schedule": Every(20, start=at(-3))}, 4, [0, 20, 40]),
    ],
)
async def test_timeline(scheduler, rec, options, duration, starts):
    scheduler.add(rec.job(duration), **options)
    await anyio.sleep(44)
    assert rec.starts == starts
    assert rec.errors == []


async def test_the_period_counts_on_from_a_start_that_had_to_wait(scheduler, rec):
    jobs = iter([rec.job(13), rec.job(), rec.job(), rec.job()])

    async def job():
        await next(jobs)()

    scheduler.add(job, fixed_rate=10)
    await anyio.sleep(35)
    assert rec.starts == [0, 13, 23, 33]
    assert rec.dues == [0, 10, 23, 33]


async def test_fixed_delay_counts_from_the_end_of_a_failed_run(scheduler, rec):
    scheduler.add(rec.job(4, ValueError()), fixed_delay=10)
    await anyio.sleep(30)
    assert rec.starts == [0, 14, 28]


async def test_replace_cancels_the_oldest_run(scheduler, rec):
    scheduler.add(rec.job(99), fixed_rate=10, concurrent=2, overlap="replace")
    await anyio.sleep(35)
    assert (rec.starts, rec.cancels) == ([0, 10, 20, 30], [20, 30])
    assert (rec.outcomes, rec.errors) == (["cancelled"] * 2, [])


@pytest.mark.parametrize("options", [{"fixed_rate": 10}, {"cron": "*/10 * * * * *"}])
@pytest.mark.parametrize("lock", [False, True])
async def test_a_stall_gives_one_late_run_and_keeps_the_grid(scheduler, clock, rec, options, lock):
    scheduler.add(rec.job(), lock=lock, **options)
    await anyio.sleep(15)
    rec.starts.clear()
    clock.stall(10**7)
    await anyio.sleep(16)
    assert rec.starts == [10**7 + 15, 10**7 + 20, 10**7 + 30]
    assert rec.skips == [(30, "missed")]


async def test_fractional_periods_are_never_early_and_do_not_drift(scheduler, rec):
    scheduler.call_every(0.1, rec.job())
    await anyio.sleep(100.05)
    assert rec.starts == pytest.approx([n / 10 for n in range(1, 1001)], abs=1e-9)


async def test_max_concurrent_caps_all_jobs_first_come_first_served(clock):
    starts = []

    async def job(name):
        starts.append((anyio.current_time(), name))
        await anyio.sleep(10)

    async with open_scheduler(max_concurrent=2) as scheduler:
        for delay, name in enumerate("abcde"):
            scheduler.call_later(delay, job, name)
        await anyio.sleep(5)
        assert len(scheduler.jobs) == 3
        assert scheduler.cancel(scheduler.jobs[1])
        await anyio.sleep(30)
    assert starts == [(0, "a"), (1, "b"), (10, "c"), (11, "e")]


async def test_a_job_can_wait_for_a_submission_under_max_concurrent(clock):
    async def job():
        return await scheduler.submit(pow, 2, 10).wait()

    async with open_scheduler(max_concurrent=1) as scheduler:
        assert await scheduler.call_later(0, job).wait() == 1024


async def test_runs_that_wait_their_turn_need_no_task(clock, rec):
    async with open_scheduler(max_concurrent=1, shutdown_timeout=0) as scheduler:
        before = len(anyio.get_running_tasks())
        for _ in range(500):
            scheduler.call_later(1, rec.job(10))
        await anyio.sleep(2)
        assert len(anyio.get_running_tasks()) == before + 1


async def test_thousands_of_late_runs_leave_the_queue_together(clock, rec, caplog):
    async with open_scheduler(max_concurrent=1) as scheduler:
        for _ in range(2000):
            scheduler.add(rec.job(10), fixed_rate=100, max_lateness=5)
        await anyio.sleep(50)
    assert (rec.starts, logged(caplog)) == ([0], [])


@settings(derandomize=True, database=None, max_examples=500)
@given(st.floats(1e-6, 1e6), st.floats(0, 1e9), st.floats(-1e3, 1e8))
def test_every_answers_the_first_grid_point_after_now(interval, previous, lag):
    now = previous + lag
    answer = Every(interval).next_deadline(previous, now)
    floor, slack = max(previous, now), 4 * math.ulp(answer)
    assert floor < answer <= floor + interval + slack
    assert abs(math.remainder(answer - previous, interval)) <= slack
