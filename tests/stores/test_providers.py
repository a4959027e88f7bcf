import logging
import os
import re
import uuid
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path

import anyio
import pytest
import redis
import redis.asyncio
import sqlalchemy as sa
from sqlalchemy.ext.asyncio import create_async_engine

import servers
from anytick import After, AnytickError, LeaseExpired, LockStoreError, open_scheduler
from anytick.locks import LeaseLock, PostgresAdvisoryLock, Record, RedisDistributedLock, Step
from anytick.testing import PROVIDER_CHECKS
from helpers import eventually, free_port, logged, noop, wait_until
from servers import PASSWORD


def on(*kinds):
    return pytest.mark.parametrize("store", kinds, indirect=True)


def with_driver(url):
    return url.replace("mysql:", "mysql+pymysql:").replace("postgresql:", "postgresql+psycopg:")


async def conform(one, other, quick=False):
    """`quick` leaves out the check that waits for two ticks."""
    async with one, other, anyio.create_task_group() as group:
        for check in PROVIDER_CHECKS:
            if not (quick and check.__name__ == "check_each_tick_starts_once"):
                group.start_soon(check, one, other)


@pytest.mark.slow
async def test_conformance(store):
    await conform(store.provider(), store.provider())


async def test_namespaces_are_apart(store):
    async with store.provider(namespace="a}'") as one, store.provider(namespace="A}' ") as other:
        leases = [await each.acquire(store.namespace, 5) for each in (one, other, one)]
    assert [lease is not None for lease in leases] == [True, True, False]


async def test_stale_records_are_pruned(store):
    async with store.provider() as locks:
        now = (await locks.apply([Step("x")]))[0].now
        keeps = {f"gone {n}": now - 1 for n in range(1500)} | {"kept": now + 10**9}
        await locks.apply([Step(name, job=name, keep=keep) for name, keep in keeps.items()])
        await locks.acquire("held", 60)
        assert len(await locks.records()) == 1502
    async with store.provider() as locks:
        assert set(await locks.records()) == {"kept", "held"}


async def test_a_provider_is_shared_and_can_be_opened_again(store):
    locks = store.provider()
    with pytest.raises(AnytickError, match="async with"):
        await locks.acquire("x", 1)
    for _ in range(2):
        async with open_scheduler(lock=locks) as outer:
            async with open_scheduler(lock=locks):
                pass
            assert await outer.add(int, schedule=After(0), lock=True).wait() == 0


async def test_thousands_of_leases_at_once(store):
    leases = []

    async def take(name):
        leases.append(await locks.acquire(name, 60))

    async with store.provider() as locks, anyio.create_task_group() as group:
        for n in range(1000):
            group.start_soon(take, str(n))
    assert len(leases) == 1000
    assert all(leases)


async def test_a_group_is_written_whole_and_only_if_all_is_as_it_was_read(store):
    a, b, c, new = "a", "b'\\\"\x01😀", "c", Record("", "😀'\\", 1, 2, 3, 4, 2**52)
    async with store.provider() as locks:
        backend = locks._backend
        now, server, _ = backend.read([a])
        first = [[(a, "", new), (b, "", None)], [(c, "", new)]]
        assert backend.write(first, now - 1, server) == [0, 1]
        assert backend.write(first, 2**52, "another server") == [0, 1]
        assert await locks.records() == {}
        assert backend.write(first, 2**52, server) == []
        [text] = backend.read([c])[2]
        second = [[(c, text, replace(new, last=5))], [(b, "", new), (a, "", None)]]
        assert backend.write(second, 2**52, server) == [1]
        assert await locks.records() == {a: new, c: replace(new, last=5)}


@on("redis", "sqlite", "postgres", "mariadb")
async def test_rivals_that_race_for_a_burst_get_each_lock_once(store):
    async def race(owner, names):
        async with store.provider() as locks:
            for prefix in "xyz":
                steps = [Step(prefix + name, owner, 60 * 10**6, 2**52) for name in names]
                replies = zip(steps, await locks.apply(steps), strict=True)
                granted.extend(step.lock for step, reply in replies if reply.granted)

    granted, names = [], [*map(str, range(250))]
    async with anyio.create_task_group() as group:
        for start in (0, 80, 160):
            group.start_soon(race, str(start), names[start:] + names[:start])
    assert sorted(granted) == sorted(prefix + name for prefix in "xyz" for name in names)


@on("redis", "postgres", "mariadb")
async def test_a_wrong_password_fails_on_entry_and_is_not_shown(store, caplog):
    caplog.set_level(logging.DEBUG, "anytick")
    with pytest.raises(LockStoreError, match=r"check the user.* password") as caught:
        async with open_scheduler(lock=store.provider(store.server.url.replace(PASSWORD, "wr0ng"))):
            pass
    assert "wr0ng" not in f"{caught.value!r} {caught.value.__cause__!r} {caplog.text}"


@pytest.mark.parametrize("scheme", ["redis", "postgresql", "mysql"])
async def test_an_unreachable_server_is_an_outage(scheme, caplog):
    async with open_scheduler(lock=f"{scheme}://u:{PASSWORD}@127.0.0.1:{free_port()}/0") as s:
        assert await s.call_later(0, int).wait() == 0
        status = s.status()
    assert (status["healthy"], len(logged(caplog, logging.WARNING))) == (False, 1)
    assert PASSWORD not in f"{status} {caplog.text}"


async def test_a_missing_sqlite_folder_fails_on_entry(tmp_path):
    with pytest.raises(LockStoreError, match="folder"):
        async with open_scheduler(lock=f"sqlite:///{tmp_path}/missing/locks.db"):
            pass


async def test_a_real_store_refuses_virtual_time(clock, tmp_path):
    with pytest.raises(AnytickError, match="memory"):
        async with open_scheduler(lock=f"sqlite:///{tmp_path}/locks.db"):
            pass


@pytest.mark.parametrize(
    ("store", "scheme"),
    [
        ("postgres", "postgres"),
        ("postgres", "postgresql+asyncpg"),
        ("mariadb", "mariadb"),
        ("sqlite", "sqlite+aiosqlite"),
        ("redis", "REDIS"),
    ],
    indirect=["store"],
)
async def test_urls_as_people_paste_them(store, scheme):
    url = f" {scheme}://{store.server.url.partition('://')[2]}\n"
    async with store.provider(url) as pasted, store.provider() as plain:
        assert await pasted.acquire("x", 60)
        assert await plain.holder("x")


@on("redis")
async def test_redis_on_a_unix_socket(store):
    async with store.provider(f"unix://:{PASSWORD}@{store.server.folder}/socket") as locks:
        assert await locks.acquire("x", 60)


@on("redis")
@pytest.mark.parametrize("options", [{"decode_responses": True}, {"protocol": 2}])
async def test_a_users_redis_client_is_left_open(store, options):
    with redis.Redis.from_url(store.server.url, **options) as client:
        connection = client.client_id()
        async with RedisDistributedLock(client, namespace=store.namespace) as locks:
            await locks.acquire("ä", 60)
            assert set(await locks.records()) == {"ä"}
        assert client.client_id() == connection


def test_async_clients_get_an_error_that_says_what_to_pass():
    with pytest.raises(TypeError, match=r"redis\.Redis\("):
        RedisDistributedLock(redis.asyncio.Redis())
    with pytest.raises(TypeError, match="sync Engine"):
        LeaseLock(create_async_engine("postgresql+psycopg://"))
    with pytest.raises(ValueError, match="needs PostgreSQL"):
        PostgresAdvisoryLock("sqlite:///locks.db")


@pytest.mark.slow
async def test_redis_sentinel(server_of, start_server):
    server = start_server(servers.Sentinel(server_of("redis")))
    sentinel = redis.Sentinel([("127.0.0.1", server.port)])
    with sentinel.master_for("main", password=PASSWORD) as client, sentinel.sentinels[0]:
        await conform(RedisDistributedLock(client), RedisDistributedLock(client))


@pytest.mark.slow
async def test_redis_cluster(redis_cluster):
    with redis.RedisCluster.from_url(redis_cluster[0].url) as client:
        await conform(RedisDistributedLock(client), RedisDistributedLock(client))
        async with RedisDistributedLock(client, namespace=uuid.uuid4().hex) as locks:
            await locks.acquire("x", 60)
            assert set(await locks.records()) == {"x"}


async def test_an_evicting_redis_is_warned_of(start_server, caplog):
    server = start_server(servers.Redis("--maxmemory-policy", "allkeys-lru"))
    async with RedisDistributedLock(server.url):
        assert "noeviction" in logged(caplog, logging.WARNING)[0]


@on("sqlite", "postgres", "advisory", "mariadb")
@pytest.mark.parametrize("isolation", ["AUTOCOMMIT", "SERIALIZABLE"])
async def test_a_users_engine_is_left_as_it_was_and_not_held_during_a_run(store, isolation):
    url = with_driver(store.server.url)
    engine = sa.create_engine(url, isolation_level=isolation, pool_size=1)
    kind = PostgresAdvisoryLock if store.kind == "advisory" else LeaseLock
    pool = engine.pool
    try:
        async with open_scheduler(lock=kind(engine, namespace=store.namespace)) as scheduler:
            assert await scheduler.add(pool.checkedout, schedule=After(0.05), lock=True).wait() == 0
        await conform(kind(engine), kind(engine), quick=True)
        assert engine.pool is pool
        with engine.connect() as connection:
            driver = connection.connection.dbapi_connection
            if store.kind == "sqlite":
                autocommit = driver.isolation_level is None
            else:
                autocommit = (
                    driver.get_autocommit() if store.kind == "mariadb" else driver.autocommit
                )
            assert ("AUTOCOMMIT" if autocommit else connection.get_isolation_level()) == isolation
            if store.kind == "mariadb":
                assert connection.scalar(sa.text("SELECT @@wait_timeout")) == 28800
    finally:
        engine.dispose()


@on("sqlite", "postgres", "mariadb")
async def test_many_nodes_create_the_table_at_once(store, tmp_path, caplog):
    url = f"sqlite:///{tmp_path}/new.db" if store.kind == "sqlite" else None
    if url is None:
        store.server.empty()

    async def start():
        async with store.provider(url) as locks:
            leases.append(await locks.acquire("x", 60))

    leases = []
    async with anyio.create_task_group() as group:
        for _ in range(8):
            group.start_soon(start)
    assert (len(leases), caplog.records) == (8, [])


@on("sqlite", "postgres", "mariadb")
async def test_the_manuals_table_is_enough(store, tmp_path):
    url = with_driver(store.server.url)
    if store.kind == "sqlite":
        url = f"sqlite:///{tmp_path}/new.db"
        (tmp_path / "new.db").touch()
    else:
        store.server.empty()
    with pytest.raises(LockStoreError, match=r"CREATE TABLE .* allow create_table$"):
        async with store.provider(url, create_table=False):
            pass
    manual = (Path(__file__).parents[2] / "docs/storage.md").read_text()
    statement = re.findall(r"```sql\n(.*?)```", manual, re.DOTALL)[store.kind == "mariadb"]
    engine = sa.create_engine(url, poolclass=sa.NullPool)
    with engine.begin() as connection:
        connection.exec_driver_sql(statement)
    await conform(*(store.provider(url, create_table=False) for _ in range(2)), quick=True)


async def test_checking_a_mistyped_sqlite_path_makes_no_file(tmp_path):
    with pytest.raises(LockStoreError, match=r"lokcs\.db does not exist"):
        async with LeaseLock(f"sqlite:///{tmp_path}/lokcs.db", create_table=False):
            pass
    assert [*tmp_path.iterdir()] == []


@on("postgres")
async def test_a_user_who_may_not_create_tables(store):
    async with store.provider():
        user = f"u{store.namespace}"
    url = store.server.url.replace("app:", f"{user}:")
    store.server.execute(f"CREATE USER {user} PASSWORD '{PASSWORD}'")
    with pytest.raises(LockStoreError, match="permission denied"):
        async with store.provider(url):
            pass
    store.server.execute(f"GRANT SELECT, INSERT, UPDATE, DELETE ON anytick_locks_v1 TO {user}")
    async with store.provider(url) as locks:
        assert await locks.acquire("x", 1)


@on("redis", "sqlite", "postgres", "mariadb")
async def test_format_1_opens(store):
    """Written by hand, as the manual describes it, so that no change to the code can follow it."""
    values = ("host:1:ab", "bill", 4_000_000_000_000_001, 7, 8, 9, 4_100_000_000_000_000)
    async with store.provider() as locks:
        if store.kind == "redis":
            text = '["host:1:ab","bill",4000000000000001,7,8,9,4100000000000000]'
            store.server.execute("HSET", f"anytick:v1:{store.namespace}", "bill", text)
        else:
            url = with_driver(store.server.url)
            with sa.create_engine(url, poolclass=sa.NullPool).begin() as connection:
                row = (store.namespace, "bill", *values, 0)
                connection.exec_driver_sql(f"INSERT INTO anytick_locks_v1 VALUES {row}")
        [reply] = await locks.apply([Step("bill", job="bill", keep=1)])
    assert tuple(reply[2:]) == values[:-1]


@on("advisory")
@pytest.mark.parametrize("pooled", [False, True])
async def test_a_lost_session_cancels_the_run_and_frees_the_lock(store, start_server, rec, pooled):
    url = start_server(servers.PgBouncer(store.server)).url if pooled else None
    async with AsyncExitStack() as stack:
        opening = open_scheduler(lock=store.provider(url), on_error=rec.on_error)
        scheduler = await stack.enter_async_context(opening)
        [(pid,)] = store.server.execute("SELECT pid FROM pg_locks WHERE locktype = 'advisory'")
        other = await stack.enter_async_context(store.provider(url))
        scheduler.add(rec.job(99), schedule=After(0), lock="x")
        await eventually(lambda: rec.starts)
        for _ in range(20):
            assert await other.acquire("x", 60) is None
        assert f":{os.getpid()}:" in (await other.records())["x"].owner
        store.server.execute(f"SELECT pg_terminate_backend({pid})")
        await eventually(lambda: rec.errors, 10)
        assert type(rec.errors[0]) is LeaseExpired
        await (await other.acquire("x", 60, wait=5)).release()
        await scheduler.add(noop, schedule=After(0), lock="x").wait()
    wait_until(lambda: not store.server.execute("SELECT FROM pg_locks WHERE locktype = 'advisory'"))


@pytest.mark.slow
@on("postgres", "advisory")
async def test_conformance_behind_a_transaction_pooler(store, start_server):
    url = start_server(servers.PgBouncer(store.server)).url
    await conform(store.provider(url), store.provider(url), quick=True)
