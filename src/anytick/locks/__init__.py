"""Lock providers, and what is needed to write another."""

from anytick.locks._memory import InProcessDistributedLock, LocalLock
from anytick.locks._providers import (
    LeaseLock,
    PostgresAdvisoryLock,
    RedisDistributedLock,
    as_provider,
)
from anytick.locks._rule import Record, Reply, Step, decide
from anytick.locks._store import DistributedLock, Holder, Lease, LockStore

__all__ = [
    "DistributedLock",
    "Holder",
    "InProcessDistributedLock",
    "Lease",
    "LeaseLock",
    "LocalLock",
    "LockStore",
    "PostgresAdvisoryLock",
    "Record",
    "RedisDistributedLock",
    "Reply",
    "Step",
    "as_provider",
    "decide",
]
