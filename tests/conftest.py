import asyncio

import pytest

from anytick import open_scheduler
from helpers import START, Recorder

pytest_plugins = ["pytester"]


def pytest_addoption(parser):
    parser.addoption(
        "--loop",
        choices=["uvloop", "eager"],
        help="run async tests on this kind of asyncio loop, instead of on asyncio and trio",
    )


def pytest_generate_tests(metafunc):
    loop = metafunc.config.getoption("--loop")
    if "backend" in metafunc.fixturenames:
        metafunc.parametrize("backend", ["asyncio"] if loop else ["asyncio", "trio"])


def _eager(make_loop):
    def make(*args):
        loop = make_loop(*args)
        loop.set_task_factory(asyncio.eager_task_factory)
        return loop

    return make


@pytest.fixture
def anyio_backend(backend, pytestconfig, monkeypatch):
    from anytick.testing import _virtual

    match pytestconfig.getoption("--loop"):
        case "uvloop":
            from virtual_uvloop import VirtualUvloop

            monkeypatch.setattr(_virtual, "VirtualLoop", VirtualUvloop)
            return backend, {"use_uvloop": True}
        case "eager":
            monkeypatch.setattr(_virtual, "VirtualLoop", _eager(_virtual.VirtualLoop))
            return backend, {"loop_factory": _eager(asyncio.new_event_loop)}
    return backend


@pytest.fixture
def clock(virtual_clock):
    """Virtual time that starts at `START`, and at 0 on the loop's clock."""
    virtual_clock.step_wall(START - virtual_clock.now())
    return virtual_clock


@pytest.fixture
def rec():
    return Recorder()


@pytest.fixture
async def scheduler(clock, rec):
    async with open_scheduler(lock="memory", on_error=rec.on_error, shutdown_timeout=0) as opened:
        opened.subscribe(rec.events.append)
        yield opened
