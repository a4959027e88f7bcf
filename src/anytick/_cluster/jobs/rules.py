"""How a job moves from stage to stage. Nothing here waits, so each rule can be applied again.

A running row stays with its holder. What others ask for meanwhile is left in its note, and `end`
carries it out: `then` is a pause or a cancellation, and `next` the tick of a new schedule.
"""

from random import SystemRandom
from typing import Any, NamedTuple

from anytick._base.clock import Timeline
from anytick._cluster.jobs.layout import (
    CANCELLED,
    CODE,
    DECLARED,
    FAILED,
    NEVER,
    ONCE,
    PAUSED,
    REPEATING,
    RUNNING,
    SECOND,
    SKIPPED,
    SUCCEEDED,
    WAITING,
    Entry,
)
from anytick._model.cadence import Anchored, Cadence, cadence_of
from anytick._stores.rows import Put
from anytick.schedules import After, AnySchedule, FixedRate, Manual

_random = SystemRandom().random  # applications seed the shared generator
_STORE = Timeline()


class Next(NamedTuple):
    """A pending tick."""

    at: int
    jitter: int = 0
    """How much of `at` is jitter."""


class Ending(NamedTuple):
    """How a turn on a node has ended."""

    stage: str
    """`WAITING` if the same tick is to be taken again."""
    note: dict[str, Any]
    pause: float | None = None
    """The seconds before it is taken again. Without one, it keeps its place in the queue."""


PUT_BACK = Ending(WAITING, {})
PLAIN_SUCCESS = Ending(SUCCEEDED, {"attempt": 1})
_PLAIN_NOTE = '{"attempt":1}'


def cadence_for(schedule: AnySchedule) -> Cadence:
    return cadence_of(schedule, _STORE, _STORE, _STORE)


def kind_of(schedule: AnySchedule) -> str:
    return REPEATING if getattr(schedule, "repeating", True) else ONCE


def first_tick(schedule: AnySchedule, jitter: float | None, now: int) -> Next | None:
    if type(schedule) is After and not jitter:
        return Next(now + round(schedule.delay * SECOND))
    if type(schedule) is Manual:
        return Next(NEVER)
    cadence, time = cadence_for(schedule), now / SECOND
    due = cadence.first(time)
    if isinstance(cadence, Anchored) and due is not None and due < time:
        due = cadence.following(due, time)
    return _with_jitter(cadence, due, jitter)


def arm(entry: Entry, tick: Next | None, now: int) -> None:
    """Make `tick` the pending one, with fresh attempts. A pause is kept."""
    if entry.stage == RUNNING:
        entry.note["next"] = tick
        if entry.note.get("then") == CANCELLED:
            del entry.note["then"]
        return
    entry.note = {"jitter": tick.jitter} if tick and tick.jitter else {}
    if tick is None:
        entry.stage, entry.at, entry.note["reason"] = SKIPPED, now, "its schedule has ended"
    else:
        entry.stage, entry.at = PAUSED if entry.stage == PAUSED else WAITING, tick.at


def end(entry: Entry, ending: Ending, now: int) -> Put:
    """Move a running row on."""
    if ending is PLAIN_SUCCESS and entry.kind == ONCE and not entry.note:
        # What the rest would come to, in a quarter of the time. Most runs end this way.
        row, queue = entry.row, f"{SUCCEEDED}:{ONCE}:{entry.handler}"
        return tuple.__new__(Put, (row.key, row.version, queue, now, None, _PLAIN_NOTE, False))
    note, then, place = entry.note, None, entry.row.due
    entry.stage = WAITING
    if note:
        then, place = note.pop("then", None), entry.number("place", place)
        if note.pop("aborted", None) and ending.stage == WAITING:
            ending = Ending(CANCELLED, ending.note)
        for field in ("lent", "place", *(() if ending is PUT_BACK else ("error", "misfit"))):
            note.pop(field, None)
    if "next" in note:
        match note["next"]:
            case [int(at), int(jitter)]:
                arm(entry, Next(at, jitter), now)
            case _:
                arm(entry, None, now)
    elif ending.stage == WAITING:
        entry.at = place
        if ending.pause is not None:
            note["due"], entry.at = entry.due, now + round(ending.pause * SECOND)
        note.update(ending.note)
    elif entry.kind != REPEATING or not _go_on(entry, now):
        entry.stage, entry.at = ending.stage, now
        note.update(ending.note)
    if then == CANCELLED and entry.stage != SUCCEEDED:
        entry.stage, entry.at = CANCELLED, now
    elif then == PAUSED and entry.stage == WAITING:
        entry.stage = PAUSED
    return entry.put()


def lend(entry: Entry, claim: int, until: int) -> None:
    """Hold a repeating job still during an extra run of it. `PUT_BACK` ends that."""
    if entry.stage == PAUSED:
        entry.note["then"] = PAUSED
    entry.note.update(lent=claim, place=entry.at)
    entry.stage, entry.at = RUNNING, until


def cancel(entry: Entry, now: int) -> None:
    if entry.stage == RUNNING:
        entry.note["then"] = CANCELLED
    else:
        entry.stage, entry.at = CANCELLED, now


def pause(entry: Entry, now: int) -> None:
    if entry.stage == RUNNING:
        entry.note["then"] = PAUSED
    elif entry.stage != FAILED:
        entry.stage = PAUSED


def resume(entry: Entry, now: int) -> None:
    if entry.stage == RUNNING:
        entry.note.pop("then", None)
    elif entry.stage == PAUSED:
        entry.stage = DECLARED if entry.kind == CODE else WAITING
        passed = entry.kind == REPEATING and entry.at < now and "attempt" not in entry.note
        if passed and (schedule := entry.schedule):
            cadence = cadence_for(schedule)
            due = cadence.following((entry.at - entry.number("jitter")) / SECOND, now / SECOND)
            arm(entry, _with_jitter(cadence, due, entry.spec.get("jitter")), now)


def retry(entry: Entry, now: int) -> None:
    entry.note = {"attempt": 0, "due": entry.due}
    entry.stage, entry.at = WAITING, now


def _go_on(entry: Entry, now: int) -> bool:
    """Arm the tick after the one that has ended. False if there is none."""
    if (schedule := entry.schedule) is None:
        return False
    cadence, last = cadence_for(schedule), entry.due / SECOND
    time = (now - (0 if cadence.after_end else entry.number("jitter"))) / SECOND
    try:
        due = cadence.following(last, time)
        if type(schedule) is FixedRate:
            # A tick that comes during a run waits for it, and the period then counts afresh.
            waiting = cadence.following(last, entry.row.fence / SECOND)
            due = time if waiting is not None and waiting < time else due
        tick = _with_jitter(cadence, due, entry.spec.get("jitter"))
    except ValueError, TypeError, OverflowError:  # a calendar's search has reached its limits
        return False
    if tick is not None:
        arm(entry, tick, now)
    return tick is not None


def _with_jitter(cadence: Cadence, due: float | None, most: float | None) -> Next | None:
    if due is None:
        return None
    if most and cadence.repeating and (following := cadence.following(due, due)) is not None:
        most = min(most, following - due)
    jitter = round(most * _random() * SECOND) if most else 0
    return Next(round(due * SECOND) + jitter, jitter)
