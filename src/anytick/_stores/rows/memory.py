"""Rows in this process's memory. It is also the model that the other backends are tested by."""

import threading
from collections.abc import Sequence
from itertools import islice, takewhile
from typing import Any

import anyio.lowlevel
from sortedcontainers import SortedList

from anytick._base.clock import current_clock
from anytick._stores.rows.operations import (
    ABSENT,
    ANY,
    Count,
    Delete,
    Get,
    Keys,
    Operation,
    Page,
    Place,
    Places,
    Queues,
    Row,
    Scan,
    Take,
    Taken,
    Trim,
    Write,
    Written,
)
from anytick._stores.rows.store import Answer, RowStore


class MemoryRows(RowStore):
    kind = "memory"

    def __init__(self) -> None:
        self._rows: dict[str, Row] = {}
        self._stamps: dict[str, int] = {}
        self._keys: SortedList[str] = SortedList()
        self._places: SortedList[tuple[Any, ...]] = SortedList()  # of (queue, at, key)
        self._version = 0  # one counter for all rows: virtual time stands still
        self._mutex = threading.Lock()

    def __repr__(self) -> str:
        return "<rows in memory>"

    async def _apply(self, operations: Sequence[Operation[Any]]) -> Answer:
        await anyio.lowlevel.checkpoint()
        return self._apply_blocking(operations)

    def _apply_blocking(self, operations: Sequence[Operation[Any]]) -> Answer:
        with self._mutex:
            now = round(current_clock().wall() * 1_000_000)
            return now, [self._carry_out(operation, now) for operation in operations]

    def _carry_out(self, operation: Operation[Any], now: int) -> object:
        match operation:
            case Write():
                return self._write(operation, now)
            case Take():
                return self._take(operation, now)
            case Trim():
                return self._trim(operation)
            case Get(keys, text):
                found = map(self._rows.get, keys)
                return [row if row and text in row.body else None for row in found]
            case Scan(bodies=bodies):
                return self._page([key for _, key in self._scan(operation)], bodies)
            case Places():
                return self._scan(operation)
            case Keys():
                return self._scan_keys(operation)
            case Count(queue, start=start, end=end, limit=limit):
                return min(self._count(queue, start, end), limit)
            case Queues(prefix):
                return self._queues(prefix)
        raise TypeError(f"unknown operation {operation!r}")

    def _write(self, write: Write, now: int) -> Written:
        rows, changes = self._rows, write.changes
        made = {c.key for c in changes if write.repeated and self._stamps.get(c.key) == write.stamp}
        conflicts = {}
        for change in changes:
            row = rows.get(change.key)
            holds = change.expect in (ANY, row.version if row else ABSENT)
            if not (holds or change.key in made or (row is None and isinstance(change, Delete))):
                conflicts[change.key] = row
        if not (write.together and (conflicts or made)):
            for change in changes:
                if change.key in conflicts or change.key in made:
                    continue
                if isinstance(change, Delete):
                    self._delete(change.key)
                    continue
                key, _, queue, at, body, note, from_now = change
                old = rows.get(key) or Row(key, 0, "", 0, "")
                at += now if from_now else 0
                body = old.body if body is None else body
                note = old.note if note is None else note
                self._save(
                    Row(key, self._next_version(now), queue, at, body, note, *old[6:]), write
                )
                made.add(key)
        return Written([rows[c.key].version if c.key in made else 0 for c in changes], conflicts)

    def _take(self, take: Take, now: int) -> Taken:
        rows = []
        if take.repeated:
            places = self._places.irange((take.into,), (take.into + "\0",))
            rows = [self._rows[key] for _, _, key in places if self._stamps[key] == take.stamp]
            rows.sort(key=lambda row: (row.due, row.key))
        if not rows:
            places = self._places.irange((take.queue,), (take.queue, now + 1))
            for _, due, key in [*islice(places, take.limit)]:
                version, texts = self._next_version(now), self._rows[key][4:6]
                row = Row(
                    key, version, take.into, now + take.lease, *texts, take.holder, due, version
                )
                self._save(row, take)
                rows.append(row)
        if len(rows) < take.limit:
            for _, at, _ in self._places.irange((take.queue, now + 1), (take.queue + "\0",)):
                return Taken(rows, at)
        return Taken(rows, None)

    def _trim(self, trim: Trim) -> int:
        first = self._places.bisect_left((trim.queue,))
        count: int = self._count(trim.queue, 0, trim.before - 1)
        if trim.keep is not None:
            count = max(count, self._places.bisect_left((trim.queue + "\0",)) - first - trim.keep)
        count = min(count, trim.limit)
        for _, _, key in self._places[first : first + count]:
            self._delete(key)
        return count

    def _scan(self, scan: Page[Any]) -> list[Place]:
        low: tuple[Any, ...] = (scan.queue, scan.start)
        high: tuple[Any, ...] = (scan.queue, scan.end + 1)
        if scan.after and scan.reverse:
            high = min(high, (scan.queue, *scan.after))
        elif scan.after:
            low = max(low, (scan.queue, *scan.after))
        places = self._places.irange(low, high, (False, False), scan.reverse)
        return [(at, key) for _, at, key in islice(places, scan.limit)]

    def _scan_keys(self, scan: Keys) -> list[Row]:
        prefix, after = scan.prefix, scan.after
        low = self._keys.bisect_left(prefix)
        high = self._keys.bisect_left(prefix + "\U0010ffff" * 400)  # longer than any key
        if after is not None and scan.reverse:
            high = min(high, self._keys.bisect_left(after))
        elif after is not None:
            low = max(low, self._keys.bisect_right(after))
        keys = self._keys.islice(low, high, scan.reverse)
        return self._page([*islice(keys, scan.limit)], scan.bodies)

    def _page(self, keys: list[str], bodies: bool) -> list[Row]:
        return [self._rows[key] if bodies else self._rows[key]._replace(body="") for key in keys]

    def _count(self, queue: str, start: int, end: int) -> int:
        find = self._places.bisect_left
        return max(0, int(find((queue, end + 1)) - find((queue, start))))

    def _queues(self, prefix: str) -> dict[str, int]:
        found: dict[str, int] = {}
        least = prefix
        while True:
            rest = takewhile(lambda p: p[0].startswith(prefix), self._places.irange((least,)))
            if (place := next(rest, None)) is None:
                return found
            found[place[0]], least = place[1], place[0] + "\0"

    def _next_version(self, now: int) -> int:
        self._version = max(self._version + 1, now)
        return self._version

    def _save(self, row: Row, by: Operation[Any]) -> None:
        old = self._rows.get(row.key)
        if old is None:
            self._keys.add(row.key)
        elif old.queue:
            self._places.remove((old.queue, old.at, old.key))
        if row.queue:
            self._places.add((row.queue, row.at, row.key))
        self._rows[row.key], self._stamps[row.key] = row, by.stamp

    def _delete(self, key: str) -> None:
        if old := self._rows.pop(key, None):
            del self._stamps[key]
            self._keys.remove(key)
            if old.queue:
                self._places.remove((old.queue, old.at, key))
