"""What a server's backend must do, and the little that they all share."""

import hashlib
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

from anytick._stores.rows.operations import Operation
from anytick._stores.rows.store import Answer


class Backend(ABC):
    """Its methods block, raise the client's own errors, and are called from several threads."""

    kind: str
    has_timeouts: bool
    """Whether the client gives up by itself on a server that has frozen."""

    @abstractmethod
    def prepare(self) -> None:
        """Called before the first use, and again after any failure."""

    @abstractmethod
    def apply(self, operations: Sequence[Operation[Any]], deadline: float) -> Answer:
        """Carry out the operations, but change nothing after `deadline`, a monotonic time."""

    @abstractmethod
    def close(self) -> None:
        """Close the connections that it opened."""

    def apply_within(self, connection: Any, operations: Sequence[Operation[Any]]) -> Answer | None:
        """Carry them out in the caller's transaction. `None` if it has none: it autocommits."""
        raise NotImplementedError


class ServerClock:
    """Tells a deadline in the server's time, so that it can refuse a request that was held up.

    Such a request could otherwise come after its own repeat, and take rows that nobody runs.
    """

    _offset = 0

    def saw(self, now: int) -> None:
        self._offset = now - int(time.monotonic() * 1e6)

    def at(self, deadline: float) -> int:
        return int(deadline * 1e6) + self._offset


def tag(namespace: str) -> str:
    """The namespace in at most 64 plain characters: no quote, brace, colon or slash."""
    plain = quote(namespace, safe="")
    return plain if len(plain) < 64 else hashlib.sha256(plain.encode()).hexdigest()


def after_all(prefix: str) -> str:
    """The first text that comes after every text that begins with `prefix`."""
    stem = prefix.rstrip("\U0010ffff")
    code = ord(stem[-1]) + 1
    return stem[:-1] + chr(0xE000 if code == 0xD800 else code)  # those between are surrogates
