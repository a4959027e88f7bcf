"""Whose code a workload's CPU time goes to, by sampling: `shares.py NAME SIZE`."""

import signal
import sys
from collections import Counter
from contextlib import contextmanager

import anyio

import workloads
from contenders import anytick

OWNERS = ("anytick", "anyio", "asyncio", "workloads")
samples = Counter()


def sample(_, frame):
    """Time in the rest of the standard library goes to whoever called it."""
    while frame is not None:
        if (package := frame.f_globals["__name__"].partition(".")[0]) in OWNERS:
            samples[package] += 1
            return
        frame = frame.f_back


@contextmanager
def sampling(*_):
    signal.signal(signal.SIGPROF, sample)
    signal.setitimer(signal.ITIMER_PROF, 0.001, 0.001)
    yield
    signal.setitimer(signal.ITIMER_PROF, 0)
    for owner in OWNERS[:3]:
        workloads.figures[owner] = 100 * samples[owner] / samples.total()
    workloads.figures["samples"] = samples.total()


if __name__ == "__main__":
    workloads.cost = sampling
    anyio.run(workloads.main, sys.argv[1], anytick, int(sys.argv[2]))
