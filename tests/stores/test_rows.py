"""One suite for every backend of the row store. The memory backend is the model."""

import random
import uuid

import anyio
import pytest

import servers
from anytick._stores.rows import (
    ABSENT,
    ANY,
    Count,
    Delete,
    Get,
    Keys,
    Places,
    Put,
    Queues,
    Row,
    Scan,
    Take,
    Taken,
    Trim,
    Write,
    Written,
    open_rows,
)
from anytick._stores.rows.operations import END, MAX_BODY, MAX_HOLDER, MAX_KEY, MAX_QUEUE
from anytick._stores.rows.sql import floors

BACKENDS = ["memory", "redis", "sqlite", "postgres", "mariadb"]
each_backend_once = pytest.mark.parametrize("url", BACKENDS, indirect=True)
HOUR = 3600 * 10**6
HOSTILE = [
    *("", " ", "a", "A", "a ", "a/", "a0", "é", "e\u0301", "\ud7ff", "\ue000", "\uffff", "😀"),
    *(
        "\U0010ffff",
        "\U0010ffffa",
        "\x01",
        "a\x01",
        "\x7f",
        "\n",
        "\r\n\t",
        "\u2028",
        "%",
        "_",
        "?",
    ),
    *("%s", "%(a)s", ":a", "$1", "{}", "{a}", "'", "''", '"', "\\", "\\'", "\\u0000", "null", "1"),
    *("'; DROP TABLE anytick_rows_v1; --", "]] error('x') --", "SELECT * ", "[1]", "(", "-", "+"),
]


@pytest.fixture(scope="module")
def pgbouncer(server_of):
    try:
        with servers.PgBouncer(server_of("postgres")) as server:
            yield server
    except servers.Missing as missing:
        pytest.skip(str(missing))


@pytest.fixture(
    params=[
        *BACKENDS,
        *(pytest.param(kind, marks=pytest.mark.slow) for kind in ("cluster", "pgbouncer")),
    ]
)
def url(request, server_of):
    if request.param == "cluster":
        return request.getfixturevalue("redis_cluster")[0].url
    if request.param == "pgbouncer":
        return request.getfixturevalue("pgbouncer").url
    return "memory" if request.param == "memory" else server_of(request.param).url


@pytest.fixture
async def rows(url):
    async with open_rows(url, namespace=uuid.uuid4().hex, volatile=True) as opened:
        yield opened


async def fill(rows, count, queue="due"):
    keys = [f"{number:05}" for number in range(count)]
    await rows.ask(Write([Put(key, ABSENT, queue, 1, key) for key in keys], together=True))
    return keys


async def test_a_write_needs_the_version_that_it_expects(rows):
    (first,) = (await rows.ask(Write([Put("a", ABSENT, "q", 5, "body", "note")]))).versions
    row = Row("a", first, "q", 5, "body", "note")
    for change in (Put("a", ABSENT), Put("a", first + 1), Delete("a", ABSENT), Delete("a", 7)):
        assert await rows.ask(Write([change])) == Written([0], {"a": row})
    assert await rows.ask(Write([Put("b", 7), Delete("c", 7)])) == Written([0, 0], {"b": None})
    write = Write([Put("a", first, "r", HOUR, from_now=True)])
    (second,) = (await rows.ask(write)).versions
    assert second > first and second >= write.now
    changed = Row("a", second, "r", write.now + HOUR, "body", "note")
    assert await rows.ask(Get(["a", "b", "a"])) == [changed, None, changed]
    await rows.ask(Write([Delete("a", second)]))
    assert (await rows.ask(Write([Put("a", ABSENT)]))).versions[0] > second


async def test_a_take_leases_the_oldest_rows_that_are_due(rows):
    places = {"c": 1, "b": 2, "a": 2, "far": END}
    await rows.ask(Write([Put(key, ABSENT, "due", at, key, "n") for key, at in places.items()]))
    take, rest = Take("due", "run", 2, HOUR, "me"), Take("due", "run", 2, HOUR)
    now = await rows.call([take, rest])
    assert take.result == Taken(
        [
            Row(key, row.version, "run", now + HOUR, key, "n", "me", places[key], row.version)
            for key, row in zip("ca", take.result.rows, strict=True)
        ],
        None,
    )
    assert ([row.key for row in rest.result.rows], rest.result.later) == (["b"], END)
    assert await rows.ask(Get(["c", "a"])) == take.result.rows


async def test_a_call_that_is_sent_again_does_nothing_twice(rows):
    await fill(rows, 5)
    call = [Take("due", "run", 2, HOUR), Write([Put("x", ABSENT), Put("y", ANY), Delete("00004")])]
    await rows.call(call)
    first = [operation.result for operation in call]
    await rows.call(call)
    assert [operation.result for operation in call] == first
    assert await rows.ask(Count("due")) == 2


async def test_no_row_goes_to_two_takers(rows):
    keys, taken = await fill(rows, 600), []

    async def work():
        finished = []
        while finished or await rows.ask(Count("due", limit=1)):
            write, take = Write(finished), Take("due", "run", 25, HOUR)
            await rows.call([write, take])
            assert not write.result.conflicts
            taken.extend(row.key for row in take.result.rows)
            finished = [Put(row.key, row.version, "done", 1) for row in take.result.rows]

    async with anyio.create_task_group() as group:
        for _ in range(4):
            group.start_soon(work)
    assert sorted(taken) == keys
    assert await rows.ask(Queues()) == {"done": 1}


async def test_of_several_writers_of_the_same_keys_one_wins(rows):
    for turn in range(5):
        keys = [f"{turn}-{number}" for number in range(20)]
        writes = [
            Write([Put(key, ABSENT, body=str(n)) for key in keys[:: (-1) ** n]], together=True)
            for n in range(4)
        ]
        async with anyio.create_task_group() as group:
            for write in writes:
                group.start_soon(rows.ask, write)
        (winner,) = [str(n) for n, write in enumerate(writes) if not write.result.conflicts]
        assert {row.body for row in await rows.ask(Get(keys))} == {winner}


async def test_text_stays_text_and_in_order(rows):
    await rows.ask(Write([Put(text, ABSENT, text, 1, text, text) for text in HOSTILE]))
    found = await rows.ask(Keys("", limit=END))
    assert [(r.key, r.queue, r.body, r.note) for r in found] == [(t,) * 4 for t in sorted(HOSTILE)]
    assert [*await rows.ask(Queues())] == sorted(filter(None, HOSTILE))
    scans = [Keys(text) for text in HOSTILE]
    takes = [Take(text, text, 9, HOUR, text) for text in HOSTILE if text]
    await rows.call([*scans, *takes])
    for scan in scans:
        expected = sorted(text for text in HOSTILE if text.startswith(scan.prefix))
        assert [row.key for row in scan.result] == expected
    found = await rows.ask(Get([take.queue for take in takes]))
    assert [take.result.rows for take in takes] == [[row] for row in found]
    assert [row.holder for row in found] == [take.holder for take in takes]


async def test_namespaces_are_apart(url):
    stem = uuid.uuid4().hex
    for name in (stem, stem + "/", stem + " ", "}" + stem, stem + "'%", stem + "😀" * 200):
        async with open_rows(url, namespace=name, volatile=True) as rows:
            await rows.ask(Write([Put("/", ABSENT, "/", 1, name)]))
            assert [row.body for row in await rows.ask(Keys(""))] == [name]
            assert await rows.ask(Queues()) == {"/": 1}


@each_backend_once
async def test_the_largest_row_fits(url):
    noise = random.Random(0).randbytes(MAX_BODY // 2).hex()  # so that it cannot be compressed
    key, queue = noise[:MAX_KEY], noise[-MAX_QUEUE:]
    async with open_rows(url, namespace=uuid.uuid4().hex * 7, volatile=True) as rows:
        await rows.ask(Write([Put(key, ABSENT, queue, 0, noise, noise)]))
        (row,) = (await rows.ask(Take(queue, queue, 1, HOUR, "h" * MAX_HOLDER))).rows
        assert (row.key, row.queue, row.body == noise, row.note == noise) == (
            key,
            queue,
            True,
            True,
        )
        assert await rows.ask(Trim(queue, keep=0)) == 1


@each_backend_once
async def test_thousands_of_rows_are_written_together_or_not_at_all(rows):
    keys = await fill(rows, 4500)
    again = await rows.ask(Write([Put(key, ABSENT) for key in ["new", *keys]], together=True))
    assert (any(again.versions), sorted(again.conflicts)) == (False, keys)
    assert await rows.ask(Get(["new"])) == [None]
    assert [row.body for row in (await rows.ask(Take("due", "run", END, 0))).rows] == keys
    assert await rows.ask(Trim("run", keep=1, limit=END)) == 4499


async def test_code_without_a_loop_can_call(rows):
    write, get = Write([Put("a", ABSENT, body="b")]), Get(["a"])
    now = await anyio.to_thread.run_sync(rows.call_blocking, [get, write])
    assert get.result == [Row("a", write.result.versions[0], "", 0, "b")]
    assert await rows.call([]) >= now == get.now


class Player:
    """Makes random calls. Two with one seed see the same, once times and versions are named."""

    KEYS = ("", "a", "a/", "ab", "b", "b ", "é", "😀", "'", "\\")
    QUEUES = ("q", "q/", "r", "é")
    TIMES = (0, 1, 2, 3, END - 1, END)

    def __init__(self, rows, seed):
        self.rows, self.random, self.last = rows, random.Random(seed), []
        self.versions = {key: [] for key in self.KEYS}
        self.times = {}

    def change(self, key):
        pick = self.random.choice
        expect = pick([ABSENT, ANY, 7, *self.versions[key][-2:], *self.versions[key][-1:] * 3])
        if pick(range(5)) == 0:
            return Delete(key, expect)
        queue, texts = pick(["", *self.QUEUES]), [None, "", pick(HOSTILE)]
        at, from_now = pick([*((at, False) for at in self.TIMES), (HOUR, True)])
        return Put(key, expect, queue, at, pick(texts), pick(texts), from_now)

    def operation(self):
        pick, sample = self.random.choice, self.random.sample
        queue, key, limit = pick(self.QUEUES), pick(self.KEYS), pick([1, 2, 3, 100])
        page = {"limit": limit, "reverse": pick([False, True]), "bodies": pick([False, True])}
        span = {"start": pick([0, 0, *self.TIMES]), "end": pick([END, END, *self.TIMES])}
        place = pick([None, (pick(self.TIMES), key)])
        changes = [*map(self.change, sample(self.KEYS, pick(range(5))))]
        return pick(
            [
                *[Write(changes, together=pick([False, False, True]))] * 6,
                Take(queue, pick(self.QUEUES), limit, 2 * HOUR, pick(HOSTILE)),
                Take(queue, pick(self.QUEUES), limit, 2 * HOUR),
                Trim(queue, before=pick([0, 0, 2, END]), keep=pick([None, 0, 1, 2]), limit=limit),
                Get(sample(self.KEYS, pick(range(4)))),
                Get(self.KEYS, pick(HOSTILE)),
                Scan(queue, after=place, **span, **page),
                Places(queue, after=place, limit=limit, reverse=page["reverse"], **span),
                Keys(pick(["", key]), after=pick([None, pick(self.KEYS)]), **page),
                Count(queue, limit=limit, **span),
                Queues(pick(["", queue, "z"])),
            ]
        )

    async def play(self):
        if self.random.random() > 0.15:  # else the last call is sent again
            self.last = [self.operation() for _ in range(self.random.randint(1, 4))]
        now = await self.rows.call(self.last)
        for hours in (1, 2):
            self.times[now + hours * HOUR] = f"time {len(self.times)}"
        seen = [self.result(operation) for operation in self.last]
        return seen, self.named(await self.rows.ask(Keys("")))

    def result(self, operation):
        if not isinstance(operation, Write):
            return self.named(operation.result)
        versions, conflicts = operation.result
        pairs = zip(operation.changes, versions, strict=True)
        named = [self.version(change.key, version) for change, version in pairs]
        return named, self.named(dict(sorted(conflicts.items())))

    def version(self, key, version):
        if version and version not in self.versions[key]:
            self.versions[key].append(version)
        return version and self.versions[key].index(version) + 1

    def named(self, value):
        if isinstance(value, Row):
            version, fence = (self.version(value.key, v) for v in (value.version, value.fence))
            return value._replace(version=version, fence=fence, at=self.named(value.at))
        if isinstance(value, dict):
            return self.named([*value.items()])
        if isinstance(value, list | tuple):
            return [*map(self.named, value)]
        return self.times.get(value, value)


async def test_random_calls_give_what_the_model_gives(rows, backend):
    model, player = Player(open_rows("memory"), backend), Player(rows, backend)
    for _ in range(120):
        assert await player.play() == await model.play(), player.last


@pytest.mark.parametrize("url", ["postgres"], indirect=True)
async def test_they_do_so_too_when_searches_skip_the_front_of_a_queue(rows, backend, monkeypatch):
    monkeypatch.setattr(floors, "_SLOW", 0)
    monkeypatch.setattr(floors, "_REST", 10**12)
    await test_random_calls_give_what_the_model_gives(rows, backend)
