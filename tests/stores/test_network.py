from datetime import UTC, datetime

import pytest

from anytick import After, At, LockStoreUnavailable, open_scheduler
from helpers import eventually
from proxy import Proxy

WRITES = {"redis": b"HSET", "postgres": b"DO UPDATE", "mariadb": b"COMMIT"}
"""What only the request that completes a write holds."""


def on(*kinds):
    return pytest.mark.parametrize("store", kinds, indirect=True)


@pytest.fixture
def proxy(store):
    with Proxy(store.server.port) as proxy:
        proxy.url = proxy.instead_of(store.server.url)
        yield proxy


@on("redis", "postgres", "mariadb")
async def test_a_lost_reply_costs_no_tick_and_strands_no_lock(store, proxy, rec):
    async with open_scheduler(lock=store.provider(proxy.url)) as scheduler:
        await scheduler.add(int, schedule=After(0), name="unique", lock=True).wait()
        proxy.lose_reply_to = WRITES[store.kind]
        when = At(datetime.now(UTC))
        await scheduler.add(rec.job(), schedule=when, name="unique", lock=True).wait()
    assert (proxy.lost.is_set(), len(rec.starts)) == (True, 1)
    async with store.provider() as locks:
        assert await locks.holder("unique") is None


@pytest.mark.slow
@on("redis", "postgres")
async def test_a_request_that_arrives_after_its_time_limit_takes_nothing(store, proxy):
    async with store.provider(proxy.url) as locks:
        await locks.holder("unique")
        proxy.hold_back = WRITES[store.kind]
        with pytest.raises(LockStoreUnavailable):
            await locks.acquire("unique", 3600)
        assert await locks.holder("unique") is None
        proxy.let_through.set()
        await eventually(proxy.delivered.is_set)
        assert await locks.holder("unique") is None


@pytest.mark.slow
@on("mariadb")  # PostgreSQL's write is one statement
async def test_a_node_that_freezes_in_its_transaction_does_not_block_the_others(store, proxy):
    async with store.provider(proxy.url) as stuck, store.provider() as other:
        proxy.hold_back = b"COMMIT"
        with pytest.raises(LockStoreUnavailable):
            await stuck.acquire("x", 3600)
        assert await other.acquire("x", 5)
        proxy.let_through.set()
