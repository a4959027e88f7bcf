"""A scheduler for the life of a Starlette or FastAPI application."""

from collections.abc import AsyncGenerator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Unpack

from anytick import Scheduler, SchedulerOptions, open_scheduler
from anytick.lowlevel import needs_extra

with needs_extra("asgi", "anytick.asgi"):
    from starlette.responses import JSONResponse
    from starlette.types import ASGIApp, Receive, Scope, Send

__all__ = ["health", "lifespan"]


def lifespan(
    *targets: object, **options: Unpack[SchedulerOptions]
) -> Callable[[object], AbstractAsyncContextManager[dict[str, Scheduler]]]:
    """Open a scheduler at start-up, as `request.state.scheduler`, and drain it at shutdown."""
    open_scheduler(*targets, **options)  # refuses an unknown option at the line that has it

    @asynccontextmanager
    async def run(app: object) -> AsyncGenerator[dict[str, Scheduler]]:
        async with open_scheduler(*targets, **options) as scheduler:
            yield {"scheduler": scheduler}

    return run


class _Health:
    """An object, because Starlette would take a function for a request handler."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scheduler = scope.get("state", {}).get("scheduler")
        if isinstance(scheduler, Scheduler):
            status = scheduler.status()
        else:
            status = {"healthy": False, "error": "the app's lifespan has opened no scheduler"}
        response = JSONResponse(
            status, 200 if status["healthy"] else 503, {"Cache-Control": "no-store"}
        )
        await response(scope, receive, send)


health: ASGIApp = _Health()
"""An ASGI app that answers with `status()`: 200 while it is healthy, else 503."""
