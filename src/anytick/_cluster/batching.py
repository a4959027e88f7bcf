"""Requests that travel to a store together."""

from collections import deque
from collections.abc import Awaitable, Callable, Sequence

import anyio


class Batch[Request, Answer]:
    """The requests of one call, and in the end its answers or its error."""

    def __init__(self) -> None:
        self.requests: list[Request] = []
        self.callbacks: dict[int, Callable[[Answer | None, float], None]] = {}
        """By request. Each takes the answer, or `None` if the call failed, and `sent`."""
        self.answers: Sequence[Answer] = ()
        self.error: Exception | None = None
        self.sent = 0.0
        """When the call began, on the loop's clock."""
        self.done = anyio.Event()

    async def answer(self, index: int) -> Answer:
        """Wait for the answer to one request, or raise the call's error."""
        if not self.answers and self.error is None:
            await self.done.wait()
        if self.error is not None:
            raise self.error.with_traceback(None)  # or each waiter would lengthen it
        return self.answers[index]


class Batcher[Request, Answer]:
    """Makes one call at a time, on one event loop. What queues up behind it goes in the next.

    So a lone request never waits for a batch to fill. Requests must be safe to send twice.
    """

    def __init__(
        self, send: Callable[[list[Request]], Awaitable[Sequence[Answer]]], size: int
    ) -> None:
        self.queue: deque[Batch[Request, Answer]] = deque()
        self._send = send
        self._size = size
        self._call_over: anyio.Event | None = None

    def post(self, request: Request, *, ahead: bool = False) -> tuple[Batch[Request, Answer], int]:
        """Queue a request, last or `ahead` of any backlog, and return where its answer will be."""
        queue = self.queue
        if ahead and queue and len(queue[0].requests) < 4 * self._size:
            batch = queue[0]
        elif queue and len(queue[-1].requests) < self._size:
            batch = queue[-1]
        else:
            queue.append(batch := Batch())
        batch.requests.append(request)
        return batch, len(batch.requests) - 1

    async def send_next(self) -> None:
        """Send the first batch in the queue.

        An error fails the whole queue, or each batch would wait out the time limit in turn.
        """
        done = [batch := self.queue.popleft()]
        batch.sent = anyio.current_time()
        try:
            batch.answers = await self._send(batch.requests)
        except Exception as error:
            done += self.queue
            self.queue.clear()
            for failed in done:
                failed.error = error
        except BaseException:
            self.queue.appendleft(batch)  # other callers still wait for it
            raise
        for each in done:
            each.done.set()
            for index, callback in each.callbacks.items():
                callback(each.answers[index] if each.answers else None, each.sent)

    async def ask(self, request: Request) -> Answer:
        """Post a request and wait for its answer. The callers take turns to make the calls."""
        batch, index = self.post(request)
        while not batch.done.is_set():
            if self._call_over is not None:
                await self._call_over.wait()
                continue
            self._call_over = call_over = anyio.Event()
            try:
                await self.send_next()
            finally:
                self._call_over = None
                call_over.set()
        return await batch.answer(index)
