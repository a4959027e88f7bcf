"""The `virtual_clock` fixture."""

from collections.abc import Iterator
from typing import Any

import anyio
import pytest
from anyio.pytest_plugin import extract_backend_and_options, get_runner

from anytick.testing._virtual import VirtualClock


@pytest.fixture
def virtual_clock(request: pytest.FixtureRequest, anyio_backend: Any) -> Iterator[VirtualClock]:
    """Run this async test, and its async fixtures, in virtual time.

    To choose the start, parametrize it indirectly with an aware `datetime`.
    """
    clock = VirtualClock(getattr(request, "param", None))
    backend, given = extract_backend_and_options(anyio_backend)

    async def check_loop() -> None:
        if anyio.current_time() != clock.monotonic():
            pytest.fail(
                "virtual_clock needs an event loop of its own, but an async fixture with a wider "
                "scope has started one; give that fixture function scope"
            )

    # anyio's plugin gives the test whichever runner is already open.
    with clock._installed(backend, **given) as options, get_runner(backend, options) as runner:
        runner.run_fixture(check_loop, {})
        yield clock


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    """Set the clock up before other fixtures can start a real event loop."""
    for item in items:
        names = getattr(item, "fixturenames", [])
        if "virtual_clock" in names:
            names.insert(0, names.pop(names.index("virtual_clock")))
