"""How a job is kept in a row. This is format 1, which every later release must be able to read.

The row's key holds the job's name, and its queue says `stage:kind:handler`. Its body is what was
added, and its note what has happened since, both as JSON objects.
"""

from functools import lru_cache
from typing import Any

from anytick._cluster.jobs.schedules import load_schedule
from anytick._stores.rows import Put, Row
from anytick._stores.rows.operations import END
from anytick._stores.rows.text import to_json as to_json
from anytick.schedules import After, AnySchedule
lazy from anytick._stores.rows.text import decode

SECOND = 1_000_000
NEVER = END

JOB = "job:"
LIVE = "+"
"""Begins each queue that nodes watch, so that one look at the queues is a whole poll."""

# The stages. A row's time is when it is due, when its lease ends, or when it finished.
WAITING, RUNNING, PAUSED = "+wait", "+run", "paused"
SUCCEEDED, FAILED, SKIPPED, CANCELLED = "succeeded", "failed", "skipped", "cancelled"
FINISHED = (SUCCEEDED, SKIPPED, CANCELLED)
"""Those that free the name, and go after `keep`."""

# The kinds.
ONCE, REPEATING = "once", "each"
EXTRA = "extra"
"""One more run of a code job, whose name stands in place of a handler's."""
CODE = "code"
"""A code job as its nodes have published it. Nobody takes it, and its handler is empty."""
DECLARED = "declared"
"""The stage of a code job that is not paused."""

NOW = After(0)


def from_json(text: str) -> dict[str, Any]:
    """Read a JSON object. What is none counts as empty, so that one bad row stops no other."""
    try:
        data = decode(text) if text else {}
    except ValueError, RecursionError:
        return {}
    return data if type(data) is dict else {}


def schedule_in(data: Any) -> AnySchedule | None:
    """`None` if this release cannot read it."""
    try:
        return load_schedule(data)
    except Exception:
        return None


def queue_of(stage: str, kind: str, handler: str) -> str:
    return f"{stage}:{kind}:{handler}"


@lru_cache(maxsize=4096)
def parts_of(queue: str) -> tuple[str, str, str]:
    """The stage, kind and handler."""
    stage, _, rest = queue.partition(":")
    kind, _, handler = rest.partition(":")
    return stage, kind, handler


class Entry:
    """A job's row, taken apart to be changed."""

    __slots__ = ("at", "body", "handler", "kind", "note", "row", "spec", "stage")

    def __init__(self, row: Row) -> None:
        self.row = row
        self.stage, self.kind, self.handler = parts_of(row.queue)
        self.at = row.at
        self.spec = from_json(row.body)
        self.note = from_json(row.note) if row.note else {}
        self.body: str | None = None
        """The text of a new `spec`, if there is one to write."""

    @property
    def name(self) -> str:
        return self.row.key[len(JOB) :]

    @property
    def identity(self) -> str:
        """Tells the job from others that have had its name. A made-up name needs no other."""
        return str(self.spec.get("id") or self.name)

    @property
    def schedule(self) -> AnySchedule | None:
        """`None` if this release cannot read it."""
        if "schedule" not in self.spec:
            return NOW if self.spec else None
        return schedule_in(self.spec["schedule"])

    @property
    def is_active(self) -> bool:
        return self.stage not in FINISHED and self.note.get("then") != CANCELLED

    @property
    def is_paused(self) -> bool:
        return PAUSED in (self.stage, self.note.get("then"))

    @property
    def claim(self) -> int:
        """Of a running row: who holds it."""
        return self.number("lent") or self.row.fence

    @property
    def due(self) -> int:
        """Of the tick that it was last taken for, without jitter."""
        return self.number("due", self.row.due - self.number("jitter"))

    def number(self, field: str, default: int = 0) -> int:
        value = self.note.get(field)
        return value if type(value) is int else default

    def respecify(self, spec: dict[str, Any]) -> None:
        self.spec, self.body = spec, to_json(spec)

    def put(self) -> Put:
        """The change that makes the row what this entry now is, unless it has changed since."""
        queue, note = f"{self.stage}:{self.kind}:{self.handler}", self.note
        at = min(max(self.at, 0), NEVER)
        return Put(
            self.row.key, self.row.version, queue, at, self.body, (note and to_json(note)) or ""
        )
