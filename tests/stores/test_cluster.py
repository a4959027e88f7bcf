"""Real processes on real stores. They take real time, but no assertion depends on speed."""

import itertools
import json
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest

from helpers import wait_until

EACH_SECOND = {"cron": "* * * * * *"}
servers_only = pytest.mark.parametrize(
    "store", ["redis", "postgres", "advisory", "mariadb"], indirect=True
)


class Cluster:
    def __init__(self, store, log):
        self.store, self.log, self.nodes = store, log, []
        self.backends = itertools.cycle(["asyncio", "trio"])
        log.touch()

    def start(self, jobs, skew=0):
        store = self.store
        config = {"kind": store.kind, "url": store.server.url, "namespace": store.namespace}
        config |= {"jobs": jobs, "skew": skew, "log": str(self.log), "backend": next(self.backends)}
        script = Path(__file__).with_name("node.py")
        node = subprocess.Popen([sys.executable, script, json.dumps(config)])
        self.nodes.append(node)
        wait_until(lambda: any(entry.pid == node.pid for entry in self.entries("ready")))
        return node

    def stop(self, *nodes):
        for node in nodes or self.nodes:
            node.terminate()
        for node in nodes or self.nodes:
            assert node.wait(20) in (0, -signal.SIGKILL)

    def entries(self, what, job=None, since=0):
        lines = self.log.read_text().split("\n")[:-1]
        entries = (SimpleNamespace(**json.loads(line)) for line in lines)
        return [e for e in entries if e.what == what and e.job == job and e.time > since]

    def await_runs(self, job, count):
        """Wait for so many more runs, and return them."""
        since = time.time()
        wait_until(lambda: len(self.entries("start", job, since)) >= count)
        return self.entries("start", job, since)

    def check_once(self, job):
        starts = self.entries("start", job)
        assert max(Counter(start.due for start in starts).values()) == 1
        assert all(start.time >= start.due - 0.002 for start in starts)
        assert [start.fence for start in starts] == sorted({start.fence for start in starts})
        return starts

    def check_none_lost(self, job, period=1):
        dues = [start.due for start in self.check_once(job)]
        excused = [skip.due for skip in self.entries("skip", job) if skip.reason != "claimed"]
        for before, after in itertools.pairwise(dues):
            assert after - before > period - 1e-5
            # Only a stall of this machine, which is reported, may cost a tick.
            assert after - before < period * 1.5 or any(before < due < after for due in excused)


@pytest.fixture
def cluster(store, tmp_path):
    cluster = Cluster(store, tmp_path / "log")
    yield cluster
    for node in cluster.nodes:
        node.kill()
        node.wait()


def test_each_tick_starts_once_whatever_the_nodes_clocks_say(cluster):
    jobs = {"cron": EACH_SECOND, "rate": {"fixed_rate": 0.5}, "delay": {"fixed_delay": 0.4}}
    jobs |= {name: {**EACH_SECOND, "lock": "shared", "work": {"seconds": 0.05}} for name in "ab"}
    for skew in (3600, 0.3, -3600, -0.3):
        cluster.start(jobs, skew)
    cluster.await_runs("cron", 3)
    cluster.stop(*cluster.nodes[:2])
    cluster.await_runs("cron", 2)
    cluster.stop()
    for job in ("cron", "a", "b"):
        cluster.check_none_lost(job)
    cluster.check_none_lost("rate", 0.5)
    starts, ends = cluster.check_once("delay"), cluster.entries("end", "delay")
    assert len(starts) > 4
    assert all(start.time - end.time > 0.398 for end, start in zip(ends, starts[1:], strict=False))
    shared = [e for what in ("start", "end") for job in "ab" for e in cluster.entries(what, job)]
    order = [entry.what for entry in sorted(shared, key=lambda entry: entry.time)]
    assert order == ["start", "end"] * (len(order) // 2)


def test_after_kill_9_the_job_runs_elsewhere(cluster):
    ttl = 60 if cluster.store.kind == "advisory" else 2
    options = {**EACH_SECOND, "lock_ttl": ttl, "lock_renew": True}
    holder = cluster.start({"job": {**options, "work": {"seconds": 99}}})
    wait_until(lambda: cluster.entries("start", "job"))
    survivor = cluster.start({"job": options})
    wait_until(lambda: [s.reason for s in cluster.entries("skip", "job")].count("locked") > 2)
    holder.kill()
    killed = time.time()
    wait_until(lambda: cluster.entries("start", "job", killed))
    first, second = cluster.check_once("job")[:2]
    assert (first.pid, second.pid) == (holder.pid, survivor.pid)
    assert killed < second.time and second.due <= killed + min(ttl, 2) + 1


def test_a_loop_that_is_blocked_past_its_ttl_is_fenced_off(cluster):
    options = {**EACH_SECOND, "lock_ttl": 1}
    blocked = cluster.start({"job": {**options, "work": {"seconds": 5, "blocks": True}}})
    wait_until(lambda: cluster.entries("start", "job"))
    cluster.start({"job": options})
    [error] = wait_until(lambda: cluster.entries("error", "job"))
    assert (error.pid, error.error) == (blocked.pid, "LeaseExpired")
    assert len(cluster.check_once("job")) > 1


def test_a_rolling_deploy_with_other_jobs_and_another_interval(cluster):
    old = cluster.start({"kept": EACH_SECOND, "gone": EACH_SECOND, "rate": {"fixed_rate": 0.4}})
    cluster.await_runs("kept", 1)
    cluster.start({"kept": EACH_SECOND, "new": EACH_SECOND, "rate": {"fixed_rate": 0.7}})
    cluster.await_runs("new", 2)
    cluster.stop(old)
    last = cluster.await_runs("rate", 3)
    cluster.stop()
    for job in ("kept", "gone", "new"):
        cluster.check_none_lost(job)
    dues = [start.due for start in cluster.check_once("rate")]
    assert min(after - before for before, after in itertools.pairwise(dues)) > 0.399
    assert last[-1].due - last[-2].due == pytest.approx(0.7, abs=1e-4)


@servers_only
def test_recovery_from_a_store_that_is_down_restarted_frozen_and_emptied(cluster):
    server = cluster.store.server
    jobs = {"job": EACH_SECOND, "free": {"fixed_rate": 0.25, "lock": False}}
    server.stop()
    for skew in (3600, 0):
        cluster.start(jobs, skew)
    assert cluster.entries("start", "job") == []
    for fault, cure, free_runs in [
        (None, server.start, 2),
        (server.stop, server.start, 12),
        (server.freeze, server.thaw, 44),  # two nodes at 4 a second: past the calls' time limit
    ]:
        if fault:
            fault()
        cluster.await_runs("free", free_runs)
        cure()
        cured = time.time()
        # The first tick after recovery runs, though any lock taken in doubt would last 60 s.
        cluster.await_runs("job", 4)
        ran = [run.due for run in cluster.entries("start", "job")]
        stalled = [skip.due for skip in cluster.entries("skip", "job") if skip.reason == "missed"]
        assert (cured + 0.2) // 1 + 1 in ran + stalled
    cluster.check_once("job")
    assert "store_unavailable" in {skip.reason for skip in cluster.entries("skip", "job")}
    server.empty()
    fences = [run.fence for run in cluster.await_runs("job", 2)]
    assert min(fences) > cluster.entries("start", "job")[0].fence
    server.freeze()
    cluster.await_runs("free", 10)
    cluster.stop()
