"""Measure anytick beside its peers, and print the tables of docs/performance.md."""

import argparse
import atexit
import itertools
import json
import os
import platform
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from functools import cache
from pathlib import Path

os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each command would be compiled anew
os.environ["PYTHONPATH"] = str(Path(__file__).parents[1])  # for the tests' helpers
sys.path.insert(0, os.environ["PYTHONPATH"])

import anyio

import conditions
import locked
import queues
import released
import servers
from contenders import CONTENDERS
from workloads import WORKLOADS

HERE = Path(__file__).parent
PEERS = ("APScheduler 3", "APScheduler 4", "aiocron")
RELEASE = "0.1.0"
UNRECORDED, RECORDED = "`store=`, recording nothing", "`store=`"
SLOW = ("procrastinate", "pydocket")  # once is enough to show that these are not the fastest
APSCHEDULER_4 = ("apscheduler[sqlalchemy,asyncpg]==4.0.0a6", "sqlalchemy[asyncio]", "sniffio")
QUEUES = ("pgqueuer[asyncpg]", "procrastinate", "pydocket", "huey", "apscheduler<4", "sqlalchemy")
QUEUES += ("psycopg[binary,pool]", "redis")


def scratch_folder():
    folder = Path(tempfile.mkdtemp(prefix="anytick-benchmark-"))
    atexit.register(shutil.rmtree, folder)
    return folder


@cache
def python_with(packages):
    folder = scratch_folder()
    subprocess.check_call([sys.executable, "-m", "venv", folder])
    subprocess.check_call([folder / "bin/pip", "install", "--quiet", *packages])
    return folder / "bin/python"


def python_for(contender):
    """The two APSchedulers share an import name, so the newer one gets its own environment."""
    return python_with(APSCHEDULER_4) if contender == "APScheduler 4" else sys.executable


@cache
def environment_for(contender):
    return released.unpack(scratch_folder()) if contender == RELEASE else None


def medians(names, columns, repeat):
    """Run each workload for each column, a contender and a scale, taking turns."""
    samples = defaultdict(lambda: defaultdict(list))
    for name in names:
        for _ in range(repeat):
            for column, (contender, scale) in columns.items():
                size = max(100, int(WORKLOADS[name][1] * scale))
                command = [python_for(contender), HERE / "workloads.py", name, contender, str(size)]
                output = subprocess.check_output(command, env=environment_for(contender))
                for label, value in json.loads(output).items():
                    samples[label][column].append(value)
    return {
        label: {column: statistics.median(values) for column, values in row.items()}
        for label, row in samples.items()
    }


def number(value):
    if value is None:
        return ""
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 3 else f"{value:.2f}"


def line(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def heading(*cells):
    print()
    line(*cells)
    line("---", *["--:"] * (len(cells) - 1))


def ratio(above, below):
    return f"{above / below:.2f}x" if above and below else ""


def peers(options):
    # At full size APScheduler 4 falls behind, or takes many minutes.
    columns = {
        name: (name, options.scale / (10 if "4" in name else 1)) for name in options.contenders
    }
    rows = medians(options.only, columns, options.repeat)
    heading("Workload", *columns)
    for label, row in rows.items():
        line(label, *(number(row.get(column)) for column in columns))
    heading("Workload", "best peer / anytick", "anytick / anyio floor", "the same on trio")
    for label, row in rows.items():
        if best := min((row[peer] for peer in PEERS if peer in row), default=None):
            pairs = [("anytick", "anyio floor"), ("anytick, trio", "trio floor")]
            floors = [ratio(row.get(ours), row.get(floor)) for ours, floor in pairs]
            line(label, ratio(best, row.get("anytick")), *floors)


def profile(options):
    columns = ("anytick", "anyio", "asyncio", "samples")
    heading("Workload", *(f"{owner}, %" for owner in columns[:3]), "Samples")
    for name in ("one_off", "interval", "cron", "submit"):
        size = int(WORKLOADS[name][1] * 10 * options.scale)
        command = [sys.executable, HERE / "shares.py", name, str(size)]
        shares = json.loads(subprocess.check_output(command))
        line(name, *(f"{shares[column]:.0f}" for column in columns))


def sizes(options):
    scales = {"a tenth": 0.1, "as above": 1, "ten times": 10}
    columns = {column: ("anytick", scale * options.scale) for column, scale in scales.items()}
    heading("Workload", *columns)
    for label, row in medians(options.only, columns, options.repeat).items():
        line(label, *(number(row.get(column)) for column in columns))


def locks(options):
    def cells(contenders, nodes, scale=1, repeat=options.repeat):
        """For each contender, its times and its CPU costs. They take turns."""
        where = (kind, server.url, nodes, int(1000 * scale * options.scale))
        samples = {name: [] for name in contenders}
        for name in contenders * repeat:
            sample = locked.measure(python_for(name), name, *where, environment_for(name))
            samples[name].append(sample)
        return [[*zip(*each, strict=True)] for each in samples.values()]

    rows = {}
    for kind in options.stores:
        with servers.SERVERS[kind]() as server:
            row = rows[kind] = {}
            both = ["anytick", RELEASE]
            stored = ["anytick, store, unrecorded", "anytick, store"]
            alone = cells([*both, *stored], 1, repeat=2 * options.repeat)
            row |= zip(("1 node", f"1 node, {RELEASE}", UNRECORDED, RECORDED), alone, strict=True)
            [row["3 nodes"]] = cells(["anytick"], 3)
            many = cells(both, 10, repeat=2 * options.repeat)
            row["10 nodes"], row[f"10 nodes, {RELEASE}"] = many
            [row["1 node, trio"]] = cells(["anytick, trio"], 1)
            [row["a tenth"]] = cells(["anytick"], 1, 0.1)
            [row["ten times"]] = cells(["anytick"], 1, 10)
            if kind == "postgres" and PEERS[1] in options.contenders:
                [row[PEERS[1]]] = cells([PEERS[1]], 1, repeat=1)
    columns = [*max(rows.values(), key=len)]
    for title, figure, unit in (("Last start, ms", 0, 1e3), ("CPU a job, µs", 1, 1e6)):
        heading(title, *columns)
        for kind, row in rows.items():
            middles = {name: unit * statistics.median(row[name][figure]) for name in row}
            line(kind, *(number(middles.get(column)) for column in columns))
    heading("Runs a second", f"1 node / {RELEASE}", f"10 nodes / {RELEASE}", "recording / not")
    pairs = [(name, f"{name}, {RELEASE}") for name in ("1 node", "10 nodes")]
    for kind, row in rows.items():
        took = {name: statistics.median(row[name][0]) for name in row}
        line(kind, *(ratio(took[b], took[a]) for a, b in [*pairs, (RECORDED, UNRECORDED)]))
    print(f"\nSlowest start on 10 nodes: {max(max(r['10 nodes'][0]) for r in rows.values()):.3f} s")


def stored_jobs(options):
    def measure(name, at_a_time):
        with servers.SERVERS[kind]() as server:  # a fresh one, so that no run inherits dead rows
            python = sys.executable if name == "anytick" else python_with(QUEUES)
            size = str(int(10_000 * options.scale))
            command = [python, HERE / "queues.py", name, server.url, size, str(at_a_time)]
            return json.loads(subprocess.check_output(command))

    heading("Store", "Per second", "anytick", "Peers", "anytick / best peer")
    for kind in stores(options):
        names = [name for name, (_, kinds) in queues.CONTENDERS.items() if kind in kinds]
        samples, sizes = defaultdict(lambda: defaultdict(list)), (10, 100, 500)
        for turn, size, name in itertools.product(range(options.repeat), sizes, names):
            has_one_size = name in queues.AT_ONE_SIZE
            if len(names) > 1 and not ((has_one_size and size > 10) or (turn and name in SLOW)):
                figures = measure(name, size)
                rate = figures.pop("runs")
                for each in sizes if has_one_size else [size]:
                    figures[f"runs, {each} at a time"] = rate
                for label, value in figures.items():
                    samples[label][name].append(value)
        for label, row in samples.items():
            rates = {name: statistics.median(values) for name, values in row.items()}
            ours, others = rates.pop("anytick"), sorted(rates, key=rates.get, reverse=True)
            theirs = "; ".join(f"{name} {number(rates[name])}" for name in others)
            line(kind, label, number(ours), theirs, ratio(ours, max(rates.values(), default=0)))


def stores(options):
    return [kind for kind in options.stores if kind != "advisory"]


def table(title, columns, cell=number):
    """`columns` has, for each heading, the values by row."""
    heading(title, *columns)
    for label in next(iter(columns.values())):
        line(label, *(cell(column[label]) for column in columns.values()))


def under_conditions(options):
    columns, size = {}, int(10_000 * options.scale)
    for kind in stores(options):
        samples = defaultdict(list)
        with servers.SERVERS[kind]() as server:
            for label, given in conditions.CONDITIONS.items():
                for _ in range(1 if "times" in given else options.repeat):
                    samples[label].append(conditions.runs_a_second(server, size, **given))
            share, calls = anyio.run(conditions.idle, server.url)
        columns[kind] = {key: each[0] and statistics.median(each) for key, each in samples.items()}
        columns[kind] |= {"idle: % of a core": share, "idle: calls a second": calls}
    table("Runs a second", columns)


def large(options):
    found = {}
    for kind in stores(options):
        with servers.SERVERS[kind]() as server:
            command = [HERE / "large.py", server.url, str(options.scale), str(options.history)]
            found[kind] = figures = json.loads(subprocess.check_output([sys.executable, *command]))
            if kind == "redis":
                server.kill()  # saving it all would take minutes
        figures["both"] = {key: (ms, figures["large"][key]) for key, ms in figures["empty"].items()}

    def pair(both):
        return " / ".join(map(number, both))

    table("Empty / a million jobs", {kind: found[kind]["both"] for kind in found}, pair)
    table("ms", {kind: found[kind]["lists"] for kind in found})
    table("Page: median / slowest, ms", {kind: found[kind]["pages"] for kind in found}, pair)


def rules(options):
    subprocess.check_call([sys.executable, HERE / "rules.py"])


def soak(options):
    heading("Backend", "Runs", "Memory blocks")
    for backend in ("asyncio", "trio"):
        total = str(int(10**6 * options.scale))
        subprocess.check_call([sys.executable, HERE / "soak.py", backend, total])


PARTS = {part.__name__: part for part in (peers, profile, sizes, locks, large, rules, soak)}
PARTS |= {"stored": stored_jobs, "conditions": under_conditions}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=[*WORKLOADS])
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=[*CONTENDERS])
    parser.add_argument(
        "--stores", nargs="+", default=["redis", "sqlite", "postgres", "advisory", "mariadb"]
    )
    parser.add_argument("--repeat", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1, help="multiplies every size")
    parser.add_argument("--history", type=int, default=1000, help="runs of most jobs")
    chosen = parser.parse_args()
    print(f"Python {platform.python_version()} on {platform.platform()}")
    for part in chosen.parts:
        PARTS[part](chosen)
