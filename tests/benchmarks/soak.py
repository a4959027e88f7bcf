"""Runs that succeed, fail, time out or are cancelled, and the memory in use along the way."""

import gc
import logging
import sys
from contextlib import suppress

import anyio

from anytick import After, open_scheduler

ROUND = 500


async def succeed():
    await anyio.lowlevel.checkpoint()


async def fail():
    await anyio.lowlevel.checkpoint()
    raise ValueError


async def soak(total):
    """Return the Python objects' memory blocks in use at each tenth."""
    finished, samples = 0, []

    def count(event):
        nonlocal finished
        finished += hasattr(event, "outcome")

    logging.disable(logging.ERROR)
    async with open_scheduler(lock="memory", shutdown_timeout=0) as scheduler:
        scheduler.subscribe(count)
        for _ in range(20):
            scheduler.add(anyio.sleep_forever, fixed_rate=0.01, overlap="replace")
        while len(samples) < 10:
            for n in range(ROUND // 5):
                scheduler.call_later(0, succeed)
                scheduler.submit(succeed)
                scheduler.call_later(0, fail)
                scheduler.cancel(scheduler.call_later(99, succeed))
                scheduler.add(succeed, schedule=After(0), name=str(n), lock=True, replace=True)
                last = scheduler.add(anyio.sleep_forever, schedule=After(0), timeout=0.001)
            with suppress(TimeoutError):
                await last.wait()
            if finished >= total * (len(samples) + 1) / 10:
                await anyio.sleep(0.05)
                gc.collect()
                samples.append((finished, sys.getallocatedblocks()))
    return samples


if __name__ == "__main__":
    for runs, blocks in anyio.run(soak, int(sys.argv[2]), backend=sys.argv[1]):
        print(f"| {sys.argv[1]} | {runs:,} | {blocks:,} |")
