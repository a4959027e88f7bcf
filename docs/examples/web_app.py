"""A web app whose job starts once per tick, however many workers serve it.

ANYTICK_LOCK_URL=sqlite:///locks.db uvicorn web_app:app --workers 4
ANYTICK_LOCK_URL=sqlite:///locks.db hypercorn web_app:app --workers 4 --worker-class trio
"""

import os

import anyio
from fastapi import FastAPI, Request

from anytick import current_run, scheduled
from anytick.asgi import health, lifespan
from anytick.settings import load_settings


@scheduled(cron="* * * * * *", lock=True)
async def send_digest() -> None:
    due = current_run().due.isoformat()
    print(f"started {due} in {os.getpid()}\n", end="", flush=True)
    await anyio.sleep(0.8)
    print(f"finished {due}\n", end="", flush=True)


app = FastAPI(lifespan=lifespan(send_digest, **load_settings()))
app.add_route("/health", health)


@app.get("/jobs")
async def jobs(request: Request) -> dict[str, object]:
    return {"worker": os.getpid(), "jobs": [job.name for job in request.state.scheduler.jobs]}
