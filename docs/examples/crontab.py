"""A crontab as jobs. Start it with `anytick run crontab.py`.

*/15 * * * *    df -h /
0 2 * * *       echo backup
0 2 * * SUN     echo vacuum
30 8 * * 1-5    echo report
@monthly        echo invoices
"""

import anyio

from anytick import scheduled

ZONE = "Europe/Berlin"  # cron uses the machine's zone; here the default is UTC


async def shell(command: str) -> None:
    """An exit status other than 0 fails the run. Its own session shields it from Ctrl-C."""
    await anyio.run_process(command, stdout=None, stderr=None, start_new_session=True)


@scheduled(cron="*/15 * * * *", zone=ZONE, timeout=60)
async def check_disk() -> None:
    await shell("df -h /")


@scheduled(cron="0 2 * * *", zone=ZONE, lock="database")
async def backup() -> None:
    await shell("echo backup")


@scheduled(cron="0 2 * * SUN", zone=ZONE, lock="database")
async def vacuum() -> None:
    await shell("echo vacuum")


@scheduled(cron="30 8 * * 1-5", zone=ZONE)
async def report() -> None:
    await shell("echo report")


@scheduled(cron="@monthly", zone=ZONE, retry=3)
async def invoices() -> None:
    await shell("echo invoices")
