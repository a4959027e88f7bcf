"""A row, and the operations that a call to a row store can carry.

Times are microseconds since 1970 by the store's clock, from 0 to `END`. Texts hold any character
but NUL and lone surrogates (JSON escapes both), and are ordered as Python orders them.

An operation checks itself when it is made, so that a bad one never fails the call that it shares.
"""

import threading
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

ABSENT = 0
"""As an expected version: there is no such row."""
ANY = -1
"""As an expected version: whether or not there is such a row."""

END = 10**18 - 1
MAX_CHANGES = 50_000
# In bytes. Together they fit an index entry of PostgreSQL and MySQL.
MAX_KEY = 1300
MAX_QUEUE = 1200
MAX_HOLDER = 255
MAX_BODY = 4 * 2**20


class Row(NamedTuple):
    key: str
    version: int
    """Grows at each change, to the store's time at least."""
    queue: str
    """The queue that it stands in, in the order of `(at, key)`; empty for none."""
    at: int
    body: str
    note: str = ""
    """A second text, for what changes more often than the body."""
    holder: str = ""
    """Who took it last. Only a `Take` changes this field and the next two."""
    due: int = 0
    """Its `at` before it was last taken."""
    fence: int = 0
    """The version that it got when it was last taken, and so also the time of that."""


class Put(NamedTuple):
    """Create or change a row, if its version is `expect`."""

    key: str
    expect: int
    queue: str = ""
    at: int = 0
    body: str | None = None
    """`None` keeps the body, which is cheaper than sending it again. A new row's is then empty."""
    note: str | None = None
    """`None` keeps the note."""
    from_now: bool = False
    """Whether the store adds its own time to `at`."""


class Delete(NamedTuple):
    """Remove a row, if its version is `expect`. It also succeeds if there is no such row."""

    key: str
    expect: int = ANY


Change = Put | Delete
type Place = tuple[int, str]
"""A row's `at` and key, by which its queue is ordered."""


class Written(NamedTuple):
    versions: list[int]
    """For each change, the version that it gave its row; 0 if it was a `Delete` or not made."""
    conflicts: dict[str, Row | None]
    """For each key whose version was not as expected, the row as it is. Empty if all went well."""


class Taken(NamedTuple):
    rows: list[Row]
    """As they now are, the oldest due first."""
    later: int | None
    """If there were fewer than `limit`: the `at` of the queue's first row that is not yet due."""


class Operation[Result]:
    """One thing to do, once. A call that succeeds fills in `result` and `now`."""

    result: Result
    now: int
    """The store's time during the call."""
    stamp = 0
    """Set when it is first sent, and left on the rows that it changes, to recognize a repeat."""
    repeated = False
    sent: threading.Event | None = None
    """Set when the thread that sent it last has finished, which may be after its caller left."""


@dataclass(eq=False)
class Write(Operation[Written]):
    """Make each change whose condition holds or, with `together`, all of them or none.

    When this same object is sent again after a lost reply, it changes nothing twice and reports
    its success. But a row that somebody has changed or taken in between is a conflict: to know
    its own row then, the caller needs a mark in the body.
    """

    changes: Sequence[Change]
    together: bool = False

    def __post_init__(self) -> None:
        changes = self.changes
        if len(changes) > MAX_CHANGES:
            raise ValueError(f"a write holds {MAX_CHANGES:,} changes at most, got {len(changes):,}")
        if len(changes) > 1 and len({change.key for change in changes}) < len(changes):
            raise ValueError("a write may change each key only once")
        for change in changes:
            if type(change.expect) is not int or not ANY <= change.expect <= END:
                raise ValueError(f"expected a version, ABSENT or ANY, got {change.expect!r}")
            if not isinstance(change, Put):
                _check(change.key, "key", MAX_KEY)
                continue
            key, _, queue, at, body, note, _ = change
            if type(at) is not int or not 0 <= at <= END:
                raise ValueError(f"a row's time is an int from 0 to {END}, got {at!r}")
            text = f"{key}{queue}{body}{note}"  # one look at them all usually tells enough
            if len(text) > MAX_QUEUE or not text.isascii() or "\0" in text:
                _check(key, "key", MAX_KEY)
                _check(queue, "queue", MAX_QUEUE)
                _check(body or "", "body", MAX_BODY)
                _check(note or "", "note", MAX_BODY)


@dataclass(eq=False)
class Take(Operation[Taken]):
    """Move the first `limit` rows of `queue` whose `at` has come to the queue `into`.

    Each gets the store's time plus `lease` as its `at`, and a new version, `holder`, `due` and
    `fence`. No row goes to two takers. When this same object is sent again after a lost reply,
    it gives the rows that it took before, if any of them are still untouched, and takes no more.
    """

    queue: str
    into: str
    limit: int
    lease: int
    holder: str = ""

    def __post_init__(self) -> None:
        _check_queue(self.queue, self.limit)
        _check_queue(self.into, self.limit)
        _check(self.holder, "holder", MAX_HOLDER)
        self.lease = _clamp(self.lease)


@dataclass(eq=False)
class Trim(Operation[int]):
    """Delete a queue's rows from before the time `before`, and those beyond its last `keep`.

    It deletes the first `limit` of them at most, and gives how many.
    """

    queue: str
    _: KW_ONLY
    before: int = 0
    keep: int | None = None
    limit: int = 1000

    def __post_init__(self) -> None:
        _check_queue(self.queue, self.limit)
        self.before = _clamp(self.before)
        self.keep = None if self.keep is None else _clamp(self.keep)


@dataclass(eq=False)
class Get(Operation[list[Row | None]]):
    """Read the row of each key."""

    keys: Sequence[str]
    containing: str = ""
    """A row whose body lacks this text counts as absent, and so is not sent."""

    def __post_init__(self) -> None:
        _check(self.containing, "body", MAX_BODY)
        for key in self.keys:
            _check(key, "key", MAX_KEY)


@dataclass(eq=False)
class Page[Result](Operation[Result]):
    """A page of a queue's rows with `start <= at <= end`, in order or in `reverse`."""

    queue: str
    _: KW_ONLY
    start: int = 0
    end: int = END
    after: Place | None = None
    """The place of the last row of the page before. That row need not exist."""
    limit: int = 100
    reverse: bool = False

    def __post_init__(self) -> None:
        _check_queue(self.queue, self.limit)
        self.start, self.end = _clamp(self.start), _clamp(self.end)
        if self.after:
            _check(self.after[1], "key", MAX_KEY)
            self.after = (_clamp(self.after[0]), self.after[1])


@dataclass(eq=False, kw_only=True)
class Scan(Page[list[Row]]):
    """Read the rows of a page."""

    bodies: bool = True
    """Without them, each row's body is given as empty."""


class Places(Page[list[Place]]):
    """Read where the rows of a page stand. The index alone tells that, so it is much quicker."""


@dataclass(eq=False)
class Keys(Operation[list[Row]]):
    """Read a page of the rows whose keys begin with `prefix`, by key or in `reverse`."""

    prefix: str
    _: KW_ONLY
    after: str | None = None
    """The key of the last row of the page before. That row need not exist."""
    limit: int = 100
    reverse: bool = False
    bodies: bool = True

    def __post_init__(self) -> None:
        _check(self.prefix, "prefix", MAX_KEY)
        _check(self.after or "", "key", MAX_KEY)
        _check_limit(self.limit)


@dataclass(eq=False)
class Count(Operation[int]):
    """Count a queue's rows with `start <= at <= end`, and stop at `limit`.

    A SQL database counts about 10,000 rows in a millisecond or two; the others need no time.
    """

    queue: str
    _: KW_ONLY
    start: int = 0
    end: int = END
    limit: int = END

    def __post_init__(self) -> None:
        _check_queue(self.queue, self.limit)
        self.start, self.end = _clamp(self.start), _clamp(self.end)


@dataclass(eq=False)
class Queues(Operation[dict[str, int]]):
    """List the queues that begin with `prefix` and hold a row, by name, each with its first `at`.

    It costs one search of the index for each queue, however long they are.
    """

    prefix: str = ""

    def __post_init__(self) -> None:
        _check(self.prefix, "prefix", MAX_QUEUE)


def _check(text: str, what: str, most: int) -> None:
    # A lone surrogate raises UnicodeEncodeError, which is a ValueError.
    size = len(text) if text.isascii() else len(text.encode())
    if size > most:
        raise ValueError(f"a row's {what} is {most:,} bytes at most, got {size:,}")
    if "\0" in text:
        raise ValueError(f"a row's {what} cannot hold NUL, got {text[:80]!r}")


def _check_queue(queue: str, limit: int) -> None:
    if not queue:
        raise ValueError("a queue needs a name")
    _check(queue, "queue", MAX_QUEUE)
    _check_limit(limit)


def _check_limit(limit: int) -> None:
    if type(limit) is not int or limit < 1:
        raise ValueError(f"limit must be a whole number from 1, got {limit!r}")


def _clamp(time: int) -> int:
    return min(max(int(time), 0), END)
