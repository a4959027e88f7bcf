"""In which minutes of the next day jobs start, and a picture of that."""

from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

from rich.table import Table
from rich.text import Text

from anytick import Every, FixedDelay, Job

MINUTE = timedelta(minutes=1)
_DAY = 1440
_COLUMN = 30  # minutes
_BARS = "▁▂▃▄▅▆▇█"


def busy_minutes(job: Job, origin: datetime) -> Iterator[int]:
    """Counted from `origin`. Each question skips the rest of a minute, so dense jobs are cheap."""
    schedule: Any = job.schedule
    if isinstance(schedule, FixedDelay):  # as if its runs took no time
        schedule = Every(schedule.interval or 1)
    when = job.next_fire_time
    while when is not None and (minute := max(0, (when - origin) // MINUTE)) < _DAY:
        yield minute
        end = origin + (minute + 1) * MINUTE - timedelta(microseconds=1)
        if not getattr(schedule, "repeating", True):
            return
        if hasattr(schedule, "next_after"):
            when = schedule.next_after(end)
        else:
            zero = (job.next_fire_time or when).timestamp() - (job.deadline or 0)
            deadline = schedule.next_deadline(when.timestamp() - zero, end.timestamp() - zero)
            when = None if deadline is None else datetime.fromtimestamp(deadline + zero, UTC)


def picture(rows: Iterable[tuple[Text, list[int]]], load: Counter[int], origin: datetime) -> Table:
    """A row for each job, and one for the most jobs that start within a single minute."""
    columns = range(_DAY // _COLUMN)
    hours = "".join(f"{origin + n * _COLUMN * MINUTE:%H:%M}   " for n in columns[::8])
    table = Table(box=None, pad_edge=False)
    table.add_column(f"Next 24 hours ({origin.tzinfo})", overflow="fold")
    table.add_column(hours, no_wrap=True, min_width=len(columns))
    for name, minutes in rows:
        used = {minute // _COLUMN for minute in minutes}
        table.add_row(name, "".join("█" if n in used else "·" for n in columns))
    peaks = [max(load[n * _COLUMN + m] for m in range(_COLUMN)) for n in columns]
    top = max(*peaks, 1)
    bars = "".join(_BARS[(len(_BARS) * peak - 1) // top] if peak else " " for peak in peaks)
    table.add_row("jobs in one minute", Text(bars, "yellow"))
    return table
