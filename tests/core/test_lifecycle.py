import asyncio
import contextvars
import logging
import signal
import subprocess
import sys

import anyio
import pytest

from anytick import JobCancelled, SchedulerClosed, current_run, open_scheduler, run_scheduler
from anytick.testing import VirtualClock
from helpers import logged, noop


async def test_leaving_the_block_drains(clock, rec, caplog):
    tasks = len(anyio.get_running_tasks())
    async with open_scheduler() as scheduler:
        scheduler.add(rec.job(15), fixed_rate=10)
        pending = [scheduler.call_later(13, rec.job()) for _ in range(2)]
        await anyio.sleep(12)
    assert (rec.starts, rec.ends, anyio.current_time()) == ([0], [15], 15)
    assert logged(caplog, logging.WARNING) == ["closing cancelled 2 pending one-off job(s)"]
    assert (scheduler.jobs, len(anyio.get_running_tasks())) == ((), tasks)
    with pytest.raises(JobCancelled):
        await pending[0].wait()


@pytest.mark.parametrize("error", [KeyError("x"), SystemExit(3), ExceptionGroup("g", [OSError()])])
async def test_the_bodys_exception_comes_out_as_itself_after_the_drain(clock, rec, error):
    with pytest.raises(type(error)) as caught:
        async with open_scheduler() as scheduler:
            scheduler.submit(rec.job(5))
            raise error
    assert caught.value is error
    assert rec.ends == [5]


@pytest.mark.parametrize(("options", "end"), [({}, 26), ({"shutdown_timeout": 3}, 4)])
async def test_the_drain_is_cut_off(clock, rec, caplog, options, end):
    async with open_scheduler(**options) as scheduler:
        scheduler.add(rec.job(99), fixed_rate=500, name="slow")
        await anyio.sleep(1)
    assert (rec.cancels, anyio.current_time()) == ([end], end)
    [message] = logged(caplog)
    assert "'slow', due 2030-01-01T00:00:00+00:00" in message


async def test_the_drain_can_be_unlimited(clock, rec):
    async with open_scheduler(shutdown_timeout=None) as scheduler:
        scheduler.submit(rec.job(10**6))
    assert rec.ends == [10**6]


@pytest.mark.parametrize("body", [99, 1])
async def test_cancelling_from_outside_cancels_the_runs_at_once(clock, rec, body):
    with anyio.move_on_after(5) as scope:
        async with open_scheduler() as scheduler:
            job = scheduler.submit(rec.job(99))
            await anyio.sleep(body)
    assert (scope.cancelled_caught, rec.cancels, scheduler.closed) == (True, [5], True)
    with pytest.raises(JobCancelled):
        await job.wait()


@pytest.mark.parametrize("body", [99, 1])
def test_a_native_cancel_releases_leases_too(rec, body):
    from anytick.locks import InProcessDistributedLock

    locks = InProcessDistributedLock()

    async def service():
        async with open_scheduler(lock=locks) as scheduler:
            scheduler.add(rec.job(99), fixed_rate=500, lock="x")
            await anyio.sleep(body)

    async def main():
        task = asyncio.create_task(service())
        await anyio.sleep(5)
        task.cancel()
        await asyncio.wait([task])
        return task.cancelled(), await locks.holder("x")

    assert VirtualClock().run(main) == (True, None)
    assert rec.cancels == [5]


@pytest.mark.parametrize("where", ["body", "job"])
async def test_keyboard_interrupt_cancels_the_runs_and_comes_out_bare(clock, rec, where):
    async def interrupt():
        await anyio.sleep(5)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        async with open_scheduler() as scheduler:
            scheduler.submit(rec.job(99))
            if where == "job":
                scheduler.submit(interrupt)
                await anyio.sleep(99)
            await interrupt()
    assert rec.cancels == [5]


async def test_request_shutdown_is_final_but_leaves_runs_and_submissions(clock, rec):
    async with open_scheduler() as scheduler:
        job = scheduler.add(rec.job(15), fixed_rate=10)
        await anyio.sleep(1)
        scheduler.request_shutdown()
        scheduler.request_shutdown()
        await scheduler.wait_closed()
        assert (scheduler.closed, scheduler.jobs, job.deadline) == (True, (), None)
        for register in (
            lambda: scheduler.call_later(1, noop),
            lambda: scheduler.call_every(1, noop),
            lambda: scheduler.add(noop, fixed_rate=1),
            lambda: scheduler.run_now(job),
            scheduler.discover,
        ):
            with pytest.raises(SchedulerClosed):
                register()
        scheduler.submit(rec.job(20))
        await scheduler.drain()
        assert rec.ends == [15, 21]
        with pytest.raises(SchedulerClosed):
            scheduler.submit(noop)


async def test_a_drain_that_is_cut_off_leaves_the_body_alone(clock, rec):
    async with open_scheduler(shutdown_timeout=2) as scheduler:
        scheduler.submit(rec.job(99))
        await scheduler.drain()
        await anyio.sleep(1)
    assert (rec.cancels, anyio.current_time()) == ([2], 3)


async def test_the_drain_waits_for_what_a_run_submits(clock, rec):
    async def job():
        await anyio.sleep(5)
        scheduler.submit(rec.job(5))

    async with open_scheduler() as scheduler:
        scheduler.submit(job)
    assert rec.ends == [10]


async def test_a_job_cannot_wait_for_its_own_drain(scheduler):
    with pytest.raises(RuntimeError, match="request_shutdown"):
        await scheduler.submit(scheduler.drain).wait()


async def test_run_scheduler(clock, rec):
    async with anyio.create_task_group() as group:
        scheduler = await group.start(run_scheduler)
        scheduler.add(rec.job(5), fixed_rate=10)
        scheduler.call_later(12, anyio.from_thread.run_sync, scheduler.request_shutdown)
    assert (rec.ends, anyio.current_time()) == ([5, 15], 15)


async def test_a_disabled_scheduler_lists_and_runs_by_hand(clock, rec):
    async with open_scheduler(enabled=False, lock="memory") as scheduler:
        job = scheduler.add(rec.job(), cron="* * * * *", lock=True)
        scheduler.call_later(1, rec.job())
        assert job.deadline == 60
        await anyio.sleep(100)
        await scheduler.run_now(job).wait()
    assert rec.starts == [100]


async def test_each_run_has_its_own_task_and_a_copy_of_the_blocks_context(clock):
    variable, seen = contextvars.ContextVar("variable"), []

    async def job():
        seen.append((variable.get(), anyio.get_current_task().name))
        variable.set("run")

    variable.set("block")
    async with open_scheduler() as scheduler:
        variable.set("caller")
        scheduler.add(job, fixed_delay=1, name="named")
        await anyio.sleep(1.5)
        await scheduler.submit(job).wait()
        assert await scheduler.submit(variable.get).wait() == "block"
    assert seen == [("block", "named"), ("block", "named"), ("block", "test_lifecycle.job")]
    with pytest.raises(RuntimeError, match="outside a run"):
        current_run()


async def test_other_threads_are_pointed_to_from_thread(scheduler):
    job = scheduler.call_every(9, noop)
    for change in (
        lambda: scheduler.call_later(1, noop),
        lambda: scheduler.submit(noop),
        lambda: scheduler.cancel(job),
        scheduler.pause,
        scheduler.request_shutdown,
    ):
        with pytest.raises(RuntimeError, match=r"anyio\.from_thread\.run_sync"):
            await scheduler.submit(change).wait()
    assert scheduler.jobs == (job,)


SERVER = """
import signal, sys, anyio, anytick

def mine(*_): ...

async def job():
    print("started", flush=True)
    try:
        await scheduler.wait_closed()
        print("draining", flush=True)
        await anyio.sleep(float(sys.argv[2]))
        print("finished")
    except anyio.get_cancelled_exc_class():
        print("cancelled")
        raise

async def main():
    global scheduler
    signal.signal(signal.SIGTERM, mine)
    before = signal.getsignal(signal.SIGINT)
    async with anytick.open_scheduler() as scheduler:
        scheduler.submit(job)
        await scheduler.serve()
        print(signal.getsignal(signal.SIGTERM) is mine, signal.getsignal(signal.SIGINT) is before)

anyio.run(main, backend=sys.argv[1])
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize(("seconds", "end"), [("0.1", "finished"), ("99", "cancelled")])
def test_serve_drains_on_a_signal_and_cancels_on_a_second(backend, number, seconds, end):
    command = [sys.executable, "-c", SERVER, backend, seconds]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "started\n"
        process.send_signal(number)
        assert process.stdout.readline() == "draining\n"
        if end == "cancelled":
            process.send_signal(number)
        assert process.stdout.read() == f"{end}\nTrue True\n"
    assert process.returncode == 0


async def test_serve_outside_the_main_thread(backend):
    async def main():
        async with open_scheduler(executor="inline") as scheduler:
            scheduler.call_later(0, scheduler.request_shutdown)
            await scheduler.serve()
            return scheduler.closed

    assert await anyio.to_thread.run_sync(lambda: anyio.run(main, backend=backend))
