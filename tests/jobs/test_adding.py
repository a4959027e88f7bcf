import enum
import math
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from functools import partial
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import anyio
import pytest
from pydantic import BaseModel, SecretStr

from anytick import (
    After,
    At,
    CalendarSchedule,
    CronSchedule,
    Every,
    FixedDelay,
    FixedRate,
    JobCancelled,
    JobExists,
    Manual,
    SolarSchedule,
    handler,
)
from helpers import at, noop
from stored import handler_of, node, state_of

BERLIN = ZoneInfo("Europe/Berlin")


class Plan(enum.Enum):
    FREE = "free"


@dataclass
class Line:
    price: Decimal
    until: datetime


class Order(BaseModel):
    id: UUID
    lines: list[Line]


class Login(BaseModel):
    password: SecretStr


class Limit(BaseModel, ser_json_inf_nan="constants"):
    most: float


def echo_of(hint):
    def echo(value):
        return value

    echo.__annotations__ = {"value": hint, "return": hint}
    return handler(name="echo", executor="inline")(echo)


@pytest.mark.parametrize(
    ("hint", "value"),
    [
        (int, 10**30),
        (float, 0.1),
        (str, "NUL \0, 😀, '; DROP TABLE"),
        (bytes, b"\xff\0"),
        (Any, {"a": [1, None, 2.5]}),
        (Plan, Plan.FREE),
        (tuple[int, str], (1, "a")),
        (dict[int, set[date]], {1: {date(2030, 1, 1)}}),
        (timedelta | None, timedelta(days=3)),
        (datetime, datetime(2030, 10, 27, 2, 30, fold=1, tzinfo=BERLIN)),
        (Order, Order(id=UUID(int=7), lines=[Line(Decimal("1.10"), at(0).astimezone(BERLIN))])),
    ],
)
async def test_arguments_and_results_arrive_as_they_were_sent(store, hint, value):
    echo = echo_of(hint)
    async with node(store, echo):
        job = await store.submit(echo, value=value)
        assert repr(await job.wait()) == repr(value)
        assert (await store.get(job.name)).kwargs == {"value": value}


@pytest.mark.parametrize(
    ("hint", "value", "cause"),
    [
        (Any, (1, 2), "a tuple would not come back"),
        (Any, {1: 2}, "keys would come back as strings"),
        (Any, object(), "would not come back"),
        (float, math.nan, "JSON has no nan"),
        (list[float], [math.inf], "does not fit"),
        (Limit, Limit(most=math.inf), "cannot be written as JSON"),
        (int, "seven", "does not fit the hint int"),
        (int, "7", "would not come back equal"),
        (str, "\ud800", "lone surrogate"),
        (SecretStr, SecretStr("hunter2"), "would not come back equal"),
        (Login, Login(password="hunter2"), "would not come back equal"),
        pytest.param(str, "x" * 2**20, "the limit is 1,048,576", id="large"),
    ],
)
async def test_an_argument_that_would_change_is_refused_by_name(store, hint, value, cause):
    with pytest.raises(ValueError, match=f"argument 'value'.*{cause}") as caught:
        await store.submit(echo_of(hint), value)
    assert "hunter2" not in str(caught.value)
    assert await store.jobs() == []


async def test_subclasses_of_text_and_numbers_are_stored_as_plain_ones(store, rec):
    text, number = type("Text", (str,), {}), type("Number", (float,), {})
    schedule = SolarSchedule(text("noon"), number(52.5), number(13.4))
    await store.add(handler_of(rec), name=text("x"), schedule=schedule, labels=[text("a")])
    job = await store.get("x")
    assert (job.schedule, job.labels) == (SolarSchedule("noon", 52.5, 13.4), {"a"})


async def test_bad_calls_are_refused_and_store_nothing(store, rec):
    class Own:
        def next_after(self, instant):
            return instant + timedelta(days=1)

    work = handler_of(rec)
    for call, cause in [
        (partial(store.submit, noop), "helpers.noop is not a handler"),
        (partial(store.submit, "work"), "the handler itself"),
        (partial(store.submit, work, 1, 2), "too many positional arguments"),
        (partial(store.submit, work, name="x"), "use add"),
        (partial(store.call_at, datetime(2030, 1, 1), work), "aware"),
        (partial(store.add, work, schedule=Own()), "cannot be stored"),
        (partial(store.add, work, schedule=CronSchedule("@daily", exclude=bool)), "set of dates"),
        (partial(store.add, work, retry=3), r"@handler\(retry"),
        (partial(store.add, work, lock=True), "runs on one node"),
        (partial(store.add, work, corn="@daily"), "did you mean 'cron'"),
        (partial(store.add, work, replace=True), "needs the name"),
        (partial(store.add, work, name=""), "1 to 255"),
        (partial(store.submit_many, [work, partial(work, (1,))]), "argument 'tag'"),
        (partial(store.submit_many, iter(lambda: work, None)), "10,000 calls"),
    ]:
        with pytest.raises((TypeError, ValueError), match=cause):
            await call()
    assert await store.submit_many([]) == await store.jobs() == []


@pytest.mark.parametrize(
    "schedule",
    [
        After(1.5),
        At(at(77)),
        Every(60, start=at(5)),
        Every(60, start=0),
        FixedRate(5, 1),
        FixedDelay(0, 1),
        Manual(),
        CronSchedule("0 9 * * MON", BERLIN, exclude={date(2030, 1, 7)}, nonexistent="skip"),
        CronSchedule("@daily", timezone(timedelta(hours=5.5)), end=date(2031, 1, 1)),
        CronSchedule("@hourly", start=datetime(2030, 10, 27, 2, 30, fold=1, tzinfo=BERLIN)),
        CalendarSchedule("FREQ=WEEKLY;INTERVAL=2", start=datetime(2030, 1, 1, 9, tzinfo=UTC)),
        CalendarSchedule(
            "DTSTART;TZID=Europe/Berlin:20300101T100000\nRRULE:FREQ=DAILY\n"
            "EXDATE;TZID=Europe/Berlin:20300101T100000"
        ),
        SolarSchedule("sunset", 52.5, 13.4, -600, zone=BERLIN),
    ],
    ids=repr,
)
async def test_a_schedule_comes_back_equal(store, rec, schedule):
    added = await store.add(handler_of(rec), schedule=schedule)
    job = await store.get(added.name)
    assert (job.schedule, job.next_fire_time) == (schedule, added.next_fire_time)
    if hasattr(schedule, "next_after"):
        assert job.next_fire_time.isoformat() == schedule.next_after(at(0)).isoformat()


async def test_a_name_is_taken_while_its_job_is_active(store, rec):
    work = handler_of(rec, 10, KeyError())
    async with node(store, work, rec=rec):
        await store.add(work, name="n", schedule=After(5))
        for state in ("scheduled", "running", "failed"):
            assert await state_of(store, "n") == state
            with pytest.raises(JobExists, match="already a job called 'n'"):
                await store.add(work, name="n")
            await anyio.sleep(8)
        assert (await store.cancel("n"), await store.cancel("n")) == (True, False)
        with pytest.raises(ValueError, match="no longer active"):
            await store.pause("n")
        assert (await store.add(work, name="n")).state == "scheduled"


async def test_replacing_is_safe_to_repeat_at_each_start(store, rec):
    work = handler_of(rec)
    for start in range(4):
        async with node(store, work):
            await store.add(partial(work, start), name="every", schedule=Every(50), replace=True)
            await store.add(work, name="once", schedule=At(at(40)), replace=True)
            await store.add(work, name="held", fixed_rate=9, initial_delay=1, replace=True)
            if not start:
                await store.pause("held")
            await anyio.sleep(30)
    assert rec.starts == [40, 50, 100]
    assert (await store.get("every")).args == (3,)


async def test_replacing_an_after_is_a_debounce(store, rec):
    work = handler_of(rec)
    async with node(store, work):
        first = await store.add(partial(work, 1), name="n", schedule=After(30))
        await anyio.sleep(20)
        second = await store.add(partial(work, 2), name="n", schedule=After(30), replace=True)
        with pytest.raises(JobCancelled, match="replaced"):
            await first.wait()
        assert await second.wait() == 2
    assert rec.starts == [50]


@pytest.mark.parametrize(
    ("change", "starts", "state"),
    [
        (lambda store, work: store.cancel("n"), [10], "cancelled"),
        (lambda store, work: store.pause("n"), [10], "paused"),
        (lambda store, work: store.reschedule("n", Every(30)), [10, 42], "scheduled"),
        (lambda store, work: store.reschedule("n", After(1)), [10, 15], "succeeded"),
        (lambda store, work: store.add(work, name="n", replace=True), [10, 15], "succeeded"),
    ],
)
async def test_a_change_during_a_run_waits_for_its_end(store, rec, change, starts, state):
    work = handler_of(rec, 5)
    async with node(store, work), node(store, work):
        await store.add(work, name="n", schedule=Every(10))
        await anyio.sleep(12)
        await change(store, work)
        assert await state_of(store, "n") == "running"
        await anyio.sleep(40)
        assert (rec.starts, rec.cancels, await state_of(store, "n")) == (starts, [], state)


@pytest.mark.parametrize(("error", "state"), [(None, "succeeded"), (KeyError(), "cancelled")])
async def test_a_one_off_that_is_cancelled_as_it_runs_is_not_retried(store, rec, error, state):
    work = handler_of(rec, 50, error, retry=5)
    async with node(store, work):
        job = await store.submit(work)
        await anyio.sleep(1)
        assert await store.cancel(job)
        await anyio.sleep(500)
    assert (rec.starts, await state_of(store, job)) == ([0], state)


async def test_resume_runs_a_one_off_and_drops_the_ticks_of_a_repeating_job(store, rec):
    work = handler_of(rec)
    async with node(store, work):
        jobs = [await store.call_later(5, work), await store.call_every(10, work)]
        for job in jobs:
            await store.pause(job)
        await anyio.sleep(35)
        with pytest.raises(ValueError, match="is a one-off"):
            await store.reschedule(jobs[0], Every(5))
        with pytest.raises(ValueError, match="is paused, and only one that stays failed"):
            await store.retry(jobs[0])
        for job in jobs:
            await store.resume(job)
        await anyio.sleep(10)
    assert (rec.starts, rec.dues) == ([35, 40], [5, 40])


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: handler("name"), "keyword options"),
        (lambda: handler(cron="@daily"), "a schedule goes in store.add"),
        (lambda: handler(concurrent=0), "at least 1"),
        (lambda: handler(lambda: None), "no name"),
        (lambda: handler(partial(noop)), "cannot be a handler"),
        (lambda: handler(handler(name="a")(lambda: None)), "no name|already"),
    ],
)
def test_a_wrong_mark_is_refused(make, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        make()
