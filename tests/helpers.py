import logging
import socket
import time
from datetime import UTC, datetime, timedelta

import anyio

from anytick import RunFinished, TickSkipped, current_run

START = datetime(2030, 1, 1, tzinfo=UTC)


def at(seconds):
    return START + timedelta(seconds=seconds)


def since_start(moment):
    return (moment - START).total_seconds()


async def noop():
    pass


class Recorder:
    """Makes jobs, and notes what becomes of them."""

    def __init__(self):
        self.starts, self.ends, self.cancels, self.dues = [], [], [], []
        self.events, self.errors = [], []

    def job(self, duration=0, error=None):
        async def job():
            self.starts.append(anyio.current_time())
            self.dues.append(since_start(current_run().due))
            try:
                await anyio.sleep(duration)
            except anyio.get_cancelled_exc_class():
                self.cancels.append(anyio.current_time())
                raise
            self.ends.append(anyio.current_time())
            if error is not None:
                raise error

        return job

    def on_error(self, error, run):
        self.errors.append(error)

    @property
    def skips(self):
        skipped = [event for event in self.events if isinstance(event, TickSkipped)]
        return [(since_start(event.due), event.reason) for event in skipped]

    @property
    def outcomes(self):
        return [event.outcome for event in self.events if isinstance(event, RunFinished)]


def logged(caplog, level=logging.ERROR):
    return [r.getMessage() for r in caplog.records if r.name == "anytick" and r.levelno == level]


async def eventually(condition, limit=30):
    """For tests in real time. The limit only keeps a failure from hanging."""
    with anyio.fail_after(limit):
        while not (result := condition()):
            await anyio.sleep(0.01)
    return result


def wait_until(condition, limit=30):
    give_up = time.monotonic() + limit
    while not (result := condition()):
        assert time.monotonic() < give_up, "waited in vain"
        time.sleep(0.02)
    return result


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
