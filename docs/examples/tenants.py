"""One job for each row of a table, kept in step on every worker.

The table is the truth. Each worker reads it now and then, and the locks see to it that a tenant's
tick starts on only one of them.
"""

import logging
import sqlite3
from collections.abc import Awaitable, Callable
from contextlib import closing
from functools import partial

import anyio

from anytick import Scheduler, scheduled


class TenantJobs:
    """Use as `scheduler.discover(TenantJobs(scheduler, "app.db", send_report))`."""

    def __init__(
        self, scheduler: Scheduler, database: str, work: Callable[[str], Awaitable[None]]
    ) -> None:
        self.scheduler, self.database, self.work = scheduler, database, work

    def read(self) -> list[tuple[str, str, str]]:
        with closing(sqlite3.connect(self.database)) as connection:
            return connection.execute("SELECT id, cron, zone FROM tenants").fetchall()

    @scheduled(fixed_delay=30)  # no lock: every worker needs its own copy of the jobs
    async def sync(self) -> None:
        rows = {f"tenant:{row[0]}": row for row in await anyio.to_thread.run_sync(self.read)}
        if self.scheduler.closed:
            return
        for job in self.scheduler.jobs:
            if job.name.startswith("tenant:") and job.name not in rows:
                self.scheduler.cancel(job)
        for name, (tenant, cron, zone) in rows.items():
            try:
                # An unchanged schedule keeps its next tick, so this is safe to repeat.
                work = partial(self.work, tenant)
                self.scheduler.add(work, cron=cron, zone=zone, name=name, lock=True, replace=True)
            except ValueError as error:  # one bad row must not stop the others
                logging.error("tenant %s: %s", tenant, error)
