"""Rows in Redis: five keys with one hash tag, and one script for each call.

Each way there is one string, which the client handles far quicker than many.
"""

import logging
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from anytick._base.errors import LockStoreError
from anytick._stores.clients import RedisServer
from anytick._stores.rows import lua
from anytick._stores.rows.backend import Backend, ServerClock, tag
from anytick._stores.rows.operations import (
    END,
    Count,
    Get,
    Keys,
    Operation,
    Page,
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
)
from anytick._stores.rows.store import Answer
from anytick._stores.rows.text import to_json

logger = logging.getLogger("anytick")

_FIELDS = 10  # the key, the head's eight and the body


class RedisBackend(Backend):
    kind = "redis"

    def __init__(
        self, server: RedisServer, namespace: str, volatile: bool, *, has_timeouts: bool
    ) -> None:
        self.has_timeouts = has_timeouts
        self._server = server
        self._prefix = f"anytick:v1:rows:{{{tag(namespace)}}}:"
        self._keys = [self._prefix + name for name in lua.KEYS]
        self._accepted = volatile
        self._clock = ServerClock()

    def prepare(self) -> None:
        self._server.prepare()
        # By script, so that in a Cluster the answer is from the node that holds the rows.
        now, _, info = self._eval(lua.PROBE, [self._prefix + "probe"]).partition(" ")
        self._clock.saw(int(now))
        if not self._accepted:
            self._check_durable(dict(re.findall(r"(\w+):(\S+)", info)))
            self._accepted = True

    def apply(self, operations: Sequence[Operation[Any]], deadline: float) -> Answer:
        requests = [[type(each).__name__, *_arguments(each)] for each in operations]
        script = lua.script(frozenset(request[0] for request in requests))
        answer = self._eval(
            script, self._keys, to_json(requests).encode(), self._clock.at(deadline)
        )
        fields = iter(answer.split("\0"))
        self._clock.saw(now := int(next(fields)))
        return now, [_result(operation, fields) for operation in operations]

    def close(self) -> None:
        self._server.close()

    def _eval(self, script: str, keys: list[str], *arguments: bytes | int) -> str:
        answer: str | bytes = self._server.eval(script, keys, *arguments)
        return answer if isinstance(answer, str) else answer.decode()

    def _check_durable(self, info: dict[str, str]) -> None:
        appends, policy = info.get("aof_enabled"), info.get("maxmemory_policy")
        fixes = ["appendonly yes"] * (appends == "0")
        fixes += ["maxmemory-policy noeviction"] * (policy or "").startswith("allkeys")
        if fixes:
            raise LockStoreError(
                f"the store at {self._server} can forget jobs; set {' and '.join(fixes)} in "
                "redis.conf, or pass volatile=True if losing them is acceptable"
            )
        if appends is None or policy is None:
            logger.warning(
                "the store at %s hides its settings; to keep jobs it needs appendonly yes and "
                "maxmemory-policy noeviction",
                self._server,
            )


def _arguments(operation: Operation[Any]) -> Sequence[object]:
    """What the operation's function in `lua.py` takes."""
    match operation:
        case Write(changes, together):
            fields = [
                (c.expect, c.queue, f"{c.at:019}", c.body, c.note, bool(c.from_now))
                if isinstance(c, Put)
                else (c.expect,)
                for c in changes
            ]
            return str(operation.stamp), bool(together), [c.key for c in changes], fields
        case Take(queue, into, limit, lease, holder):
            stamp, repeated = str(operation.stamp), operation.repeated
            return stamp, repeated, queue, into, _limit(limit), f"{lease:019}", holder
        case Trim(queue, before=before, keep=keep, limit=limit):
            return queue, f"{before:019}", END if keep is None else keep, limit
        case Get(keys, text):
            return [[*keys], text]
        case Scan(queue, bodies=bodies):
            return *_page(operation), queue, bool(bodies)
        case Places(queue):
            return *_page(operation), queue
        case Keys(prefix, after=after, reverse=reverse):
            if after is not None and not after.startswith(prefix) and (after > prefix) == reverse:
                after = None  # every key with the prefix is beyond it
            return bool(reverse), prefix, after, _limit(operation.limit), bool(operation.bodies)
        case Count():
            return _range(operation)
        case Queues(prefix):
            return [prefix]
    raise TypeError(f"unknown operation {operation!r}")


def _page(page: Page[Any]) -> tuple[str, str, str, str]:
    """The command that reads it, the two bounds and the limit."""
    low, high = _range(page)
    place = page.after and f"{page.queue}\0{page.after[0]:019}{page.after[1]}"
    if page.reverse:
        high = "(" + min(high[1:], place) if place else high
        return "ZREVRANGEBYLEX", high, low, _limit(page.limit)
    low = "(" + place if place and place >= low[1:] else low
    return "ZRANGEBYLEX", low, high, _limit(page.limit)


def _range(of: Page[Any] | Count) -> tuple[str, str]:
    return f"[{of.queue}\0{of.start:019}", f"({of.queue}\0{of.end + 1:019}"


def _limit(limit: int) -> str:
    return str(min(limit, END))


def _result(operation: Operation[Any], fields: Iterator[str]) -> object:
    match operation:
        case Write(changes):
            verdicts = next(fields)
            versions = [*map(int, verdicts.split(","))] if verdicts else []
            rows = {row.key: row for row in _rows(fields)}
            if "-" not in verdicts:
                return Written(versions, {})
            refused = [c.key for c, version in zip(changes, versions, strict=True) if version < 0]
            return Written([max(v, 0) for v in versions], {key: rows.get(key) for key in refused})
        case Take():
            taken, later = _rows(fields), next(fields)
            taken.sort(key=lambda row: row.due)  # a repeat finds them by key
            return Taken(taken, int(later) if later else None)
        case Get(keys):
            return [*map({row.key: row for row in _rows(fields)}.get, keys)]
        case Scan() | Keys():
            return _rows(fields)
        case Places():
            return [(int(place[:19]), place[19:]) for place in islice(fields, int(next(fields)))]
        case Queues():
            count = int(next(fields))
            return {next(fields): int(next(fields)) for _ in range(count)}
        case Count(limit=limit):
            return min(int(next(fields)), limit)
    return int(next(fields))


def _rows(fields: Iterator[str]) -> list[Row]:
    count, make = int(next(fields)), tuple.__new__  # twice as quick as Row(...)
    return [
        make(Row, (key, int(version), queue, int(at), body, note, holder, int(due), int(fence)))
        for key, version, _, queue, at, note, holder, due, fence, body in islice(
            zip(*[fields] * _FIELDS, strict=False), count
        )
    ]
