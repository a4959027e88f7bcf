"""The seven promises, in virtual time."""

import logging
from contextlib import AsyncExitStack
from functools import partial

import anyio
import pytest

from anytick import (
    After,
    At,
    DistributedLock,
    Every,
    JobCancelled,
    JobSkipped,
    LeaseExpired,
    LockStoreUnavailable,
    current_run,
    open_scheduler,
)
from anytick.locks import InProcessDistributedLock, LocalLock
from anytick.testing import PROVIDER_CHECKS
from helpers import at, logged, noop

EVERY_10 = "*/10 * * * * *"
MINUTELY = "* * * * *"
WEEK = 7 * 86400


@pytest.mark.parametrize("check", PROVIDER_CHECKS)
async def test_conformance(clock, check):
    async with InProcessDistributedLock() as locks:
        await check(locks, locks)


async def test_the_checks_notice_a_provider_that_always_grants(clock):
    failed = set()
    for check in PROVIDER_CHECKS:
        try:
            await check(LocalLock(), LocalLock())
        except AssertionError:
            failed.add(check)
    assert failed == set(PROVIDER_CHECKS)


@pytest.mark.parametrize(
    ("options", "starts"),
    [
        ({"cron": EVERY_10}, [10, 20, 30, 40]),
        ({"fixed_rate": 10}, [0, 10, 20, 30, 40]),
        ({"fixed_delay": 10}, [0, 11, 22, 33, 44]),
        ({"schedule": Every(10)}, [10, 20, 30, 40]),
        ({"schedule": Every(10, start=at(-7))}, [0, 3, 13, 23, 33, 43]),
        ({"schedule": At(at(2))}, [2]),
        ({"schedule": After(20)}, [20, 23, 26]),
    ],
)
async def test_each_tick_starts_once_on_staggered_nodes(node, rec, options, starts):
    for _ in range(3):
        (await node()).add(rec.job(1), name="x", lock=True, **options)
        await anyio.sleep(3)
    await anyio.sleep(37)
    assert rec.starts == starts


@pytest.mark.parametrize("options", [{"fixed_rate": 10}, {"fixed_delay": 10}, {"cron": EVERY_10}])
async def test_another_node_takes_over_on_the_same_grid(node, rec, options):
    first = await node()
    first.add(rec.job(), name="x", lock=True, initial_delay=10, **options)
    await anyio.sleep(14)
    (await node()).add(rec.job(), name="x", lock=True, **options)
    await anyio.sleep(11)
    await first.drain()
    await anyio.sleep(20)
    assert rec.starts == [10, 20, 30, 40]


@pytest.mark.parametrize(
    ("options", "weeks"),
    [
        ({"fixed_rate": WEEK}, [0, 1, 2]),
        ({"fixed_delay": WEEK}, [0, 1, 2]),
        ({"schedule": Every(WEEK)}, [1, 2]),
    ],
)
async def test_a_weekly_job_survives_deploys(node, rec, options, weeks):
    for _ in range(14):
        scheduler = await node()
        scheduler.add(rec.job(), name="x", lock=True, **options)
        await anyio.sleep(100_000)
        await scheduler.drain()
    assert rec.starts == [week * WEEK for week in weeks]


async def test_an_overdue_interval_still_waits_for_the_initial_delay(node, rec):
    for _ in range(2):
        scheduler = await node()
        scheduler.add(rec.job(), name="x", lock=True, fixed_rate=10, initial_delay=3)
        await anyio.sleep(5)
        await scheduler.drain()
        await anyio.sleep(95)
    assert rec.starts == [3, 103]


async def test_a_changed_interval_counts_from_the_last_claim(node, rec):
    for interval in (100, 30):
        scheduler = await node()
        scheduler.add(rec.job(), name="x", lock=True, fixed_rate=interval)
        await anyio.sleep(20 if interval == 100 else 50)
        await scheduler.drain()
    assert rec.starts == [0, 30, 60]


@pytest.mark.parametrize("delay", [0, 10])
async def test_fixed_delay_counts_from_the_end_on_any_node(node, rec, delay):
    for _ in range(3):
        (await node()).add(rec.job(25), name="x", lock=True, fixed_delay=delay)
    await anyio.sleep(74)
    assert rec.starts == pytest.approx([0, 25 + delay, 50 + 2 * delay], abs=1e-4)


async def test_a_tick_is_skipped_while_its_own_job_holds_the_lock(node, rec):
    (await node()).add(rec.job(15), name="x", lock=True, cron=EVERY_10)
    await anyio.sleep(11)
    (await node()).add(rec.job(15), name="x", lock=True, cron=EVERY_10)
    await anyio.sleep(18)
    assert (rec.starts, sorted(rec.skips)) == ([10], [(20, "locked"), (20, "overlap")])


@pytest.mark.parametrize("nodes", [1, 3])
async def test_jobs_that_share_a_lock_and_a_minute_all_run(node, rec, nodes):
    for _ in range(nodes):
        scheduler = await node()
        for name in "abc":
            scheduler.add(rec.job(5), name=name, lock="shared", cron="* * * * *")
    await anyio.sleep(119)
    assert (rec.starts, rec.dues) == ([60, 65, 70], [60] * 3)


@pytest.mark.parametrize(
    ("options", "skips", "starts"),
    [({}, [10, 20], [35]), ({"max_lateness": 2}, [10, 20, 30], [])],
)
async def test_the_wait_for_a_shared_lock_ends(node, store, rec, options, skips, starts):
    (await node()).add(rec.job(), name="x", lock="shared", cron=EVERY_10, **options)
    await store.acquire("shared", 35)
    await anyio.sleep(39)
    assert (rec.skips, rec.starts) == ([(due, "locked") for due in skips], starts)


async def test_a_one_off_that_waits_for_its_lock_can_be_cancelled(node, store, rec):
    scheduler = await node()
    await store.acquire("shared", 35)
    jobs = [scheduler.add(rec.job(), name=n, lock="shared", schedule=At(at(1))) for n in "ab"]
    await anyio.sleep(5.5)
    assert scheduler.cancel(jobs[0])
    await scheduler.drain()
    for job in jobs:
        with pytest.raises(JobCancelled):
            await job.wait()
    assert rec.starts == []


async def test_a_past_one_off_runs_once_across_restarts_and_not_when_forgotten(node, rec):
    reasons = []
    for _ in range(3):
        scheduler = await node()
        try:
            await scheduler.add(rec.job(), name="x", lock=True, schedule=At(at(-5))).wait()
        except JobSkipped as skipped:
            reasons.append(skipped.reason)
        await scheduler.drain()
        await anyio.sleep(50 * 86400)
    assert (rec.starts, reasons) == ([0], ["claimed", "late"])


@pytest.mark.parametrize("skew", [0.25, -0.25, 3603, -3603])
@pytest.mark.parametrize("down_at_first", [False, True])
async def test_the_stores_clock_decides(node, store, rec, skew, down_at_first):
    store.skew, store.fault = skew, "down" if down_at_first else None
    await anyio.sleep(4)
    (await node()).add(rec.job(), name="x", lock=True, cron=EVERY_10)
    await anyio.sleep(1)
    store.fault = None
    await anyio.sleep(30)
    first = (4 + skew) // 10 * 10 + 10
    assert rec.dues == [first, first + 10, first + 20]
    assert rec.starts == [due - skew for due in rec.dues]


async def test_lock_ttl_is_a_hard_bound(scheduler, rec):
    scheduler.add(rec.job(99), fixed_rate=50, lock=True, lock_ttl=5, retry=3)
    await anyio.sleep(60)
    assert (rec.starts, rec.cancels) == ([0, 50], [5, 55])
    assert [type(error) for error in rec.errors] == [LeaseExpired] * 2


@pytest.mark.parametrize("options", [{}, {"lock_ttl": 5, "lock_renew": True}])
async def test_a_lease_is_renewed_while_its_run_lives(node, store, rec, options):
    (await node()).add(rec.job(1000), fixed_rate=9999, name="x", lock=True, **options)
    await anyio.sleep(1)
    assert await store.acquire("x", 1, wait=998) is None
    await anyio.sleep(2)
    assert (rec.ends, await store.holder("x")) == ([1000], None)


@pytest.mark.parametrize(("fault", "end"), [("down", 80), ("frozen", 80), ("emptied", 40)])
async def test_a_run_ends_when_its_lease_cannot_be_renewed(node, store, rec, fault, end):
    (await node()).add(rec.job(1000), fixed_rate=9999, name="x", lock=True)
    await anyio.sleep(25)
    store.fault = fault
    await anyio.sleep(99)
    assert (rec.cancels, [type(error) for error in rec.errors]) == ([end], [LeaseExpired])


async def test_a_run_outlasts_a_short_outage(node, store, rec):
    (await node()).add(rec.job(100), fixed_rate=9999, name="x", lock=True)
    await anyio.sleep(1)
    await store.fail("frozen", 50)
    await anyio.sleep(60)
    assert (rec.ends, rec.errors) == ([100], [])


async def test_a_loop_blocked_past_the_ttl_is_an_error_and_frees_no_other_lease(
    node, store, clock, rec, caplog
):
    async def blocking():
        clock.stall(10)
        store.take_now("x")

    (await node()).add(blocking, fixed_rate=999, name="x", lock=True, lock_ttl=5)
    await anyio.sleep(20)
    assert [type(error) for error in rec.errors] == [LeaseExpired]
    assert (await store.holder("x")).owner == "someone"
    assert logged(caplog, logging.WARNING) == ["the lease on 'x' had ended before it was released"]


async def test_a_step_of_the_wall_clock_ends_no_lease(node, store, clock, rec):
    (await node()).add(rec.job(100), cron="0 0 1 1 *", name="x", lock=True)
    for step in (365 * 86400, 3600, -7200):
        clock.step_wall(step)
        await anyio.sleep(30)
        assert await store.acquire("x", 1) is None
    await anyio.sleep(30)
    assert (rec.ends, rec.errors) == ([100], [])


async def test_fences_grow(scheduler):
    fences = []

    async def job():
        fences.append(current_run().fence)

    handle = scheduler.add(job, cron="@yearly", lock=True)
    for _ in range(3):
        await scheduler.run_now(handle).wait()
    assert fences == sorted(set(fences))


@pytest.mark.parametrize("fault", ["down", "frozen"])
@pytest.mark.parametrize("cap", [None, 1])
async def test_an_outage_delays_locked_ticks_and_nothing_else(node, store, rec, caplog, fault, cap):
    scheduler, unlocked = await node(max_concurrent=cap), []

    async def note():
        unlocked.append(anyio.current_time())

    scheduler.add(rec.job(), name="x", lock=True, cron="*/30 * * * * *")
    scheduler.call_every(7, note)
    await anyio.sleep(5)
    store.fault = fault
    await anyio.sleep(90)
    status = scheduler.status()
    assert (status["healthy"], status["lock"]["available"]) == (False, False)
    store.fault = None
    await anyio.sleep(30)
    assert unlocked == list(range(7, 125, 7))
    assert rec.skips == [(30, "store_unavailable"), (60, "store_unavailable")]
    assert (rec.dues, rec.starts[1], scheduler.status()["healthy"]) == ([90, 120], 120, True)
    assert 95 <= rec.starts[0] <= 100
    assert ["'x'" in message for message in logged(caplog)] == [True, True]
    assert len(logged(caplog, logging.WARNING)) == 1


@pytest.mark.parametrize("closing", [False, True])
async def test_a_lost_reply_costs_no_tick_even_in_the_drain(store, rec, closing):
    async with open_scheduler(lock=store) as scheduler:
        scheduler.add(rec.job(), name="x", lock=True, cron="* * * * *")
        await anyio.sleep(59)
        await store.fail("deaf", 2)
        await anyio.sleep(0 if closing else 30)
    assert (rec.starts, await store.holder("x")) == ([64], None)


async def test_a_claim_that_is_given_up_strands_no_lock(node, store, rec):
    (await node()).add(rec.job(), name="x", lock=True, lock_ttl=3600, cron=EVERY_10)
    await anyio.sleep(5)
    await store.fail("deaf", 30)
    await anyio.sleep(20)
    assert rec.dues[-2:] == [40, 50]


async def test_shutdown_is_bounded_when_the_store_is_frozen(store, rec):
    async with open_scheduler(lock=store) as scheduler:
        scheduler.add(rec.job(999), name="long", lock=True, fixed_rate=9999)
        scheduler.add(rec.job(), name="short", lock=True, cron=EVERY_10)
        await anyio.sleep(5)
        store.fault = "frozen"
        await anyio.sleep(6)
    assert anyio.current_time() == 11 + 25 + 3


@pytest.mark.parametrize(
    ("options", "dues"),
    [
        ({"catch_up": True}, [10, 20, 110]),
        ({"catch_up": True, "max_lateness": 25}, [10, 80, 110]),
        ({"catch_up": True, "max_lateness": 1}, [10, 110]),
        ({}, [10, 20, 110]),
        ({"catch_up": False}, [10, 110]),
    ],
)
async def test_catch_up_makes_one_run_in_the_whole_cluster(node, rec, options, dues):
    async def start():
        scheduler = await node()
        scheduler.add(rec.job(), name="x", lock=True, cron=EVERY_10, **options)
        return scheduler

    first = await start()
    await anyio.sleep(15)
    await first.drain()
    await anyio.sleep(90)
    for pause in (0, 1, 9):
        await start()
        await anyio.sleep(pause)
    assert rec.dues == dues


async def test_the_backlog_begins_at_the_first_registration(node, rec):
    await anyio.sleep(25)
    for _ in range(2):
        scheduler = await node()
        scheduler.add(rec.job(), name="x", lock=True, cron=EVERY_10, catch_up=True)
        await anyio.sleep(1)
        await scheduler.drain()
        await anyio.sleep(29)
    assert (rec.starts, rec.dues) == ([55], [30])


async def test_run_now_obeys_the_lock_and_leaves_the_claim(node, store, rec):
    one, other = await node(), await node(enabled=False)
    one.add(rec.job(5), name="x", lock=True, cron=EVERY_10)
    job = other.add(rec.job(1), name="x", lock=True, cron=EVERY_10)
    await anyio.sleep(11)
    with pytest.raises(JobSkipped, match="locked"):
        await other.run_now(job).wait()
    await anyio.sleep(5)
    await other.run_now(job).wait()
    assert (await store.records())["x"].last == at(10).timestamp() * 1e6


async def test_claims_and_releases_that_are_due_together_travel_together(node, store, rec):
    scheduler = await node()
    store.latency = 0.01
    for n in range(500):
        scheduler.add(rec.job(), name=str(n), lock=True, cron=EVERY_10)
    await anyio.sleep(5)
    store.calls = 0
    await anyio.sleep(6)
    assert len(rec.starts) == 500
    assert store.calls <= 5


async def test_renewals_and_releases_overtake_a_backlog_of_claims(node, store, rec):
    scheduler = await node()
    scheduler.add(rec.job(99), name="long", lock=True, lock_ttl=3, lock_renew=True, cron=MINUTELY)
    for n in range(5000):
        scheduler.add(noop, name=str(n), lock=True, cron=MINUTELY)
    await anyio.sleep(5)
    store.latency = 0.5
    await anyio.sleep(59.25)
    assert len(anyio.get_running_tasks()) < 1100
    await anyio.sleep(3)
    assert (rec.outcomes, rec.cancels) == (["succeeded"] * 5000, [])
    assert [r.holder for r in (await store.records()).values() if r.owner] == ["long"]


async def test_a_release_never_overtakes_its_own_claim(store):
    async with open_scheduler(lock=store, shutdown_timeout=0) as scheduler:
        await anyio.sleep(1)
        store.latency = 0.125
        for n in range(1200):
            scheduler.add(noop, name=str(n), lock=True, schedule=At(at(0)))
        await anyio.sleep(0.1)
    owners = [record.owner for record in (await store.records()).values()]
    assert owners == [""] * 1200


async def test_a_claim_needs_no_task_until_it_is_granted(node, store, rec):
    for _ in range(3):
        scheduler = await node()
        for n in range(20):
            scheduler.add(rec.job(5), name=str(n), lock=True, cron=EVERY_10)
    await anyio.sleep(5)
    store.latency, idle = 1, len(anyio.get_running_tasks())
    await anyio.sleep(5.5)
    assert len(anyio.get_running_tasks()) == idle
    await anyio.sleep(3)
    assert len(anyio.get_running_tasks()) == idle + 20
    assert (len(rec.starts), rec.skips) == (20, [(10, "claimed")] * 40)


@pytest.mark.parametrize(
    ("timeout", "taken", "starts", "skips", "end"),
    [
        (25, False, [1.5], [], 2),
        (25, True, [], [(0, "claimed")], 1.5),
        (0, False, [], [(0, "cancelled")], 2),
        (0, True, [], [(0, "cancelled")], 2),
    ],
)
async def test_closing_settles_a_claim_on_its_way(store, rec, timeout, taken, starts, skips, end):
    async with open_scheduler(lock=store, shutdown_timeout=timeout) as scheduler:
        scheduler.subscribe(rec.events.append)
        if taken:
            await scheduler.add(noop, name="x", lock=True, schedule=At(at(0))).wait()
        await anyio.sleep(1)
        store.latency = 0.5
        scheduler.add(rec.job(), name="x", lock=True, schedule=At(at(0)))
        await anyio.sleep(0.25)
    assert (rec.starts, rec.skips, anyio.current_time()) == (starts, skips, end)
    assert await store.holder("x") is None


async def test_nodes_share_a_burst(node, store, monkeypatch):
    store._spread, winners = 0.001, []
    points = iter([0.0, 0.5])
    monkeypatch.setattr("random.SystemRandom.random", lambda _: next(points))

    async def job(number):
        winners.append(number)

    for number in range(2):
        scheduler = await node()
        for n in range(200):
            scheduler.add(partial(job, number), name=f"job {n}", lock=True, cron=EVERY_10)
    await anyio.sleep(11)
    assert len(winners) == 200
    assert 80 <= winners.count(0) <= 120


async def test_a_lone_claim_waits_for_no_batch(node, store, rec):
    (await node()).add(rec.job(1), name="x", lock=True, cron=EVERY_10)
    await anyio.sleep(5)
    store.calls, store.latency = 0, 0.25
    await anyio.sleep(5.5)
    assert (rec.starts, store.calls) == ([10.25], 1)


async def test_records_of_old_jobs_and_locks_go_away(node, store):
    scheduler = await node()
    for n in range(1000):
        await scheduler.add(noop, name=str(n), lock=True, schedule=At(at(n * 86400))).wait()
    assert len(await store.records()) < 300


async def test_leases_by_hand(store):
    lease = await store.acquire("x", 10)
    assert (await store.holder("x")).until == at(10)
    assert await store.acquire("x", 10, wait=3) is None
    async with await store.acquire("x", 10, wait=60) as second:
        assert 10 <= anyio.current_time() <= 11
        assert (second.fence > lease.fence, await lease.extend(5)) == (True, False)
    for name, ttl in [("", 1), ("x" * 256, 1), ("a\0", 1), ("\ud800", 1), ("x", 0)]:
        with pytest.raises(ValueError, match="must"):
            await store.acquire(name, ttl)


async def test_a_failed_acquire_by_hand_strands_no_lock(store):
    await store.holder("x")
    store.fault = "deaf"
    with pytest.raises(LockStoreUnavailable):
        await store.acquire("x", 3600)
    assert anyio.current_time() == 4
    store.fault = None
    assert await store.holder("x") is None


async def test_local_lock_always_grants(clock, rec):
    async with AsyncExitStack() as stack:
        for _ in range(2):
            scheduler = await stack.enter_async_context(open_scheduler(lock="none"))
            scheduler.add(rec.job(100), name="x", lock=True, cron="@hourly", catch_up=True)
        await anyio.sleep(3800)
    assert rec.ends == [3700, 3700]


class Minimal:
    def __init__(self, *answers):
        self.answers, self.calls = list(answers), []

    async def try_acquire(self, name, ttl):
        self.calls.append(("acquire", name, ttl, anyio.get_current_task().name))
        answer = self.answers.pop(0)
        if answer == "hang":
            await anyio.sleep_forever()
        if answer == "fail":
            raise OSError
        return answer

    async def release(self, name):
        self.calls.append(("release", name, anyio.get_current_task().name))


async def test_a_users_own_provider_gives_exclusion(node, rec):
    provider = Minimal(True, False, "fail", "hang", True)
    assert isinstance(provider, DistributedLock)
    assert isinstance(InProcessDistributedLock(), DistributedLock)
    scheduler = await node(lock=provider)
    scheduler.add(rec.job(1), name="x", lock="l", fixed_rate=10)
    await anyio.sleep(45)
    assert rec.starts == [0, 40]
    assert rec.skips == [(10, "locked"), (20, "store_unavailable"), (30, "store_unavailable")]
    assert provider.calls[:2] == [("acquire", "l", 60, "x"), ("release", "l", "x")]
    with pytest.raises(ValueError, match="catch_up"):
        scheduler.add(noop, lock=True, cron="@daily", catch_up=True)


async def test_a_users_lease_that_has_run_out_is_never_released(node, rec):
    provider = Minimal(True)
    (await node(lock=provider)).add(rec.job(99), name="x", lock=True, fixed_rate=999)
    await anyio.sleep(70)
    assert (rec.cancels, len(provider.calls)) == ([60], 1)


async def test_a_locked_job_needs_a_provider(clock):
    async with open_scheduler() as scheduler:
        with pytest.raises(ValueError, match=r"'memory'.*URL"):
            scheduler.add(noop, cron="@daily", lock=True)
