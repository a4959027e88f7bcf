import asyncio
import logging

import anyio
import pytest

from anytick import AnytickError, JobSkipped, Retry, current_run, open_scheduler
from anytick.testing import VirtualClock
from helpers import logged

ERRORS = [
    ValueError(),
    SystemExit(1),
    GeneratorExit(),
    asyncio.CancelledError(),
    BaseExceptionGroup("", [asyncio.CancelledError()]),
    JobSkipped("other", "late"),
]


@pytest.mark.parametrize("error", ERRORS, ids=repr)
@pytest.mark.parametrize("options", [{}, {"lock": True, "timeout": 5}])
async def test_a_failing_run_harms_nothing(scheduler, rec, error, options):
    scheduler.add(rec.job(1, error), fixed_rate=10, **options)
    bystander = scheduler.submit(anyio.sleep, 25)
    await bystander.wait()
    assert (rec.starts, rec.errors) == ([0, 10, 20], [error] * 3)


@pytest.mark.parametrize("error", [SystemExit(1), asyncio.CancelledError()], ids=repr)
@pytest.mark.parametrize("executor", ["thread", "inline"])
async def test_a_waiter_is_not_ended_by_what_ended_the_job(clock, rec, error, executor):
    def job():
        raise error

    async with open_scheduler(executor=executor, on_error=rec.on_error) as scheduler:
        with pytest.raises(AnytickError) as caught:
            await scheduler.submit(job).wait()
    assert type(caught.value.__cause__) is type(error)
    assert [type(error) for error in rec.errors] == [type(error)]


@pytest.mark.parametrize("waits", [True, False])
def test_a_job_that_cancels_its_own_asyncio_task(waits):
    starts = []

    async def job():
        starts.append(anyio.current_time())
        asyncio.current_task().cancel()
        if waits:
            await asyncio.sleep(1)

    async def main():
        async with open_scheduler() as scheduler:
            scheduler.add(job, fixed_rate=10)
            await anyio.sleep(25)

    VirtualClock().run(main)
    assert starts == [0, 10, 20]


async def test_the_default_handler_logs_one_error_without_the_arguments(clock, caplog):
    async def charge(card):
        raise ValueError("declined")

    async with open_scheduler() as scheduler:
        scheduler.submit(charge, "".join(["sec", "ret"]))
    [record] = caplog.records
    assert (record.levelname, record.exc_info[0]) == ("ERROR", ValueError)
    assert "test_failures.charge" in record.getMessage()
    assert "secret" not in caplog.text
    assert logging.getLogger("anytick").handlers == []


async def test_a_slow_async_handler_delays_no_tick_and_is_drained(clock, rec):
    handled = []

    async def on_error(error, run):
        await anyio.sleep(15)
        handled.append((anyio.current_time(), run.job.name))

    async with open_scheduler(on_error=on_error) as scheduler:
        scheduler.add(rec.job(0, ValueError()), fixed_rate=10, name="x")
        await anyio.sleep(11)
    assert (rec.starts, handled) == ([0, 10], [(15, "x"), (25, "x")])


@pytest.mark.parametrize("error", [KeyError(), SystemExit(), asyncio.CancelledError()], ids=repr)
async def test_failing_hooks_harm_nothing_and_hide_nothing(clock, rec, caplog, error):
    def hook(*_):
        raise error

    async with open_scheduler(on_error=hook) as scheduler:
        scheduler.subscribe(hook)
        scheduler.subscribe(rec.events.append)
        scheduler.add(rec.job(0, ValueError()), fixed_rate=10)
        await anyio.sleep(15)
    assert (rec.starts, rec.outcomes) == ([0, 10], ["failed"] * 2)
    assert [record.exc_info[0] for record in caplog.records].count(ValueError) == 2
    assert sum("a listener failed" in message for message in logged(caplog)) == 4


async def test_timeout_cancels_the_attempt(scheduler, rec):
    scheduler.add(rec.job(99), fixed_rate=10, timeout=3)
    await anyio.sleep(15)
    assert (rec.cancels, rec.outcomes) == ([3, 13], ["timed_out"] * 2)
    assert all(isinstance(error, TimeoutError) for error in rec.errors)


@pytest.mark.parametrize(
    ("options", "duration", "starts"),
    [
        ({"retry": 3}, 0, [0, 1, 3]),
        ({"retry": Retry(5, delay=2, factor=3, max_delay=10)}, 0, [0, 2, 8, 18, 28]),
        ({"retry": Retry(3, on=KeyError)}, 0, [0]),
        ({"retry": 3, "timeout": 5}, 99, [0, 6, 13]),
    ],
)
async def test_retry(scheduler, rec, options, duration, starts):
    scheduler.add(rec.job(duration, ValueError()), fixed_rate=500, **options)
    await anyio.sleep(99)
    assert (rec.starts, len(rec.errors), len(rec.outcomes)) == (starts, 1, 1)


async def test_retries_keep_the_slot_and_the_lease(scheduler, rec):
    seen = []

    async def flaky():
        run = current_run()
        seen.append((anyio.current_time(), run.attempt, run.fence))
        if run.attempt < 2:
            raise OSError

    scheduler.add(flaky, cron="*/10 * * * * *", lock=True, retry=Retry(5, delay=15))
    await anyio.sleep(29)
    assert seen == [(10, 1, seen[0][2]), (25, 2, seen[0][2])]
    assert (rec.skips, rec.errors) == ([(20, "overlap")], [])


async def test_thousands_of_retries_do_not_overflow(scheduler, rec):
    scheduler.add(rec.job(0, OSError()), fixed_rate=1e6, retry=Retry(1100, max_delay=1))
    await anyio.sleep(2000)
    assert (len(rec.starts), [type(error) for error in rec.errors]) == (1100, [OSError])


async def test_closing_ends_the_back_off(clock, rec):
    async with open_scheduler(on_error=rec.on_error) as scheduler:
        scheduler.add(rec.job(0, OSError()), fixed_rate=500, retry=Retry(3, delay=20))
        await anyio.sleep(1)
    assert (anyio.current_time(), rec.starts, len(rec.errors)) == (1, [0], 1)
