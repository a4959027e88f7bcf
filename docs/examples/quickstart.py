"""Four kinds of job for three seconds. Pass `trio` as an argument to run them on trio."""

import sys
from datetime import datetime

import anyio

from anytick import open_scheduler, scheduled


def say(words: str) -> None:
    print(f"{datetime.now():%H:%M:%S.%f}"[:-3] + f" {words}\n", end="")


@scheduled(cron="* * * * * *")
async def on_each_second() -> None:
    say("cron")


@scheduled(fixed_rate=0.8)
async def refresh() -> None:
    say("fixed rate")


@scheduled(fixed_delay=1)
def poll() -> None:  # sync, so it runs in a thread
    say("fixed delay")


async def slow_report() -> None:
    say("one-off starts")
    await anyio.sleep(1)
    say("one-off ends")


async def main() -> None:
    async with open_scheduler(on_each_second, refresh, poll) as scheduler:
        scheduler.call_later(2, slow_report)
        await anyio.sleep(2.5)
        say("leaving the block")
    say("drained")


if __name__ == "__main__":
    anyio.run(main, backend=sys.argv[1] if len(sys.argv) > 1 else "asyncio")
