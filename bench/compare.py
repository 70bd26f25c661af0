#!/usr/bin/env python3
"""Runs libopal, the MPI libraries that are installed and the bare loops in interleaved rounds on
two cores, and prints how libopal's times compare. `make bench BENCH='OPTION...'` calls this."""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Callable, Iterable

import contestants
import plot
import tables
from contestants import FLOOR, OURS, Contestant

GROUPS = ["sm", "ring", "tcp", "sweep"]
TRANSPORTS = {"sm": "shared memory", "tcp": "tcp on loopback"}
ALL_SIZES = (1, 64 << 20)
TCP_SCALE = 10
# A library that spins needs a scheduler slice for each hop of the ring, and so gets fewer laps.
SLOW_HOP_NS, SLOW_RING_SCALE = 100_000, 100
# In seconds. Some libraries now and then hang while they finalise over tcp, so a run has two tries.
TIME_LIMITS = {"tcp": 15, "sweep": 120}
USUAL_TIME_LIMIT = 60


@dataclass
class Run:
    who: str
    group: str
    command: list[str]


def names_from(known: Iterable[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        if unknown := set(text.split(",")) - set(known):
            raise argparse.ArgumentTypeError(f"{min(unknown)!r} is none of {', '.join(known)}")
        return text.split(",")
    return parse


def size_range(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)([km]?):(\d+)([km]?)", text.lower())
    if not match:
        raise argparse.ArgumentTypeError("write the least and the most bytes, such as 4k:1m")
    worth = {"": 1, "k": 1 << 10, "m": 1 << 20}
    return int(match[1]) * worth[match[2]], int(match[3]) * worth[match[4]]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    for flag, known in ("--rows", GROUPS), ("--who", contestants.NAMES), ("--ways", tables.WAYS):
        parser.add_argument(flag, type=names_from(known), default=list(known), metavar="LIST",
                            help="some of " + ",".join(known))
    parser.add_argument("--sizes", type=size_range, default=ALL_SIZES, metavar="LEAST:MOST",
                        help="the part of the sweep to run, such as 4k:1m")
    parser.add_argument("--over", choices=TRANSPORTS, default="sm", help="the sweep's transport")
    parser.add_argument("--rounds", type=int, default=5, help="five by default")
    parser.add_argument("--ompi5", type=Path, metavar="PREFIX",
                        help="an installation of Open MPI 5 with UCX")
    parser.add_argument("--prefix", type=Path, required=True, help="where libopal is installed")
    parser.add_argument("--libdir", type=Path, help="its libraries, if not in PREFIX/lib")
    parser.add_argument("--out", type=Path, required=True,
                        help="a folder for the programs, tables.md, rounds.json and sweep.svg")
    parser.add_argument("--plot", type=Path, help="a copy of sweep.svg, made only by a whole sweep")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if options.ompi5 and not (options.ompi5 / "bin/mpirun").exists():
        parser.error(f"{options.ompi5} has no bin/mpirun")
    return options


def isolate() -> None:
    """Starts again in a network namespace with nothing but loopback, where that is permitted.
    Open MPI 5's launcher listens on every interface, and refuses to be told of loopback alone."""
    if os.environ.get("OPAL_BENCH_ISOLATED"):
        return
    unshare = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else []),
               "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    if subprocess.run(["env", *unshare, "true"], stderr=subprocess.DEVNULL).returncode == 0:
        os.execvp("unshare", [*unshare, "env", "OPAL_BENCH_ISOLATED=1", sys.executable,
                              "-B", *sys.argv])


def measure(command: list[str], group: str) -> dict[str, float]:
    """The figures that a command prints, or none after saying why it failed."""
    seconds = TIME_LIMITS.get(group, USUAL_TIME_LIMIT)
    limit = ["timeout", "--foreground", "--kill-after=5", str(seconds)]
    result = subprocess.run([*limit, *command], stdin=subprocess.DEVNULL, capture_output=True,
                            text=True)
    if result.returncode != 0:
        print(f"\nThis exited with status {result.returncode}: {shlex.join(command)}\n"
              f"{(result.stdout + result.stderr)[-2000:]}", file=sys.stderr)
        return {}
    return {name: float(value)
            for name, value in re.findall(r"^(\w+) (\d+\.?\d*)$", result.stdout, re.MULTILINE)}


def plan(entrant: Contestant, options: argparse.Namespace) -> list[Run]:
    """Builds a contestant's programs, and returns what it runs in each round."""
    if entrant.name == FLOOR:
        wanted = "sm" in options.rows
        return [Run(FLOOR, FLOOR, entrant.build("floor.c", options.out))] if wanted else []
    bench = entrant.bench or entrant.build("mpi_bench.c", options.out)
    runs = []
    for group in options.rows:
        if group == "sweep":
            command = [*entrant.launch[options.over], *entrant.build("sweep.c", options.out),
                       *map(str, options.sizes), *options.ways]
        else:
            command = [*entrant.launch[group], *bench, str(TCP_SCALE if group == "tcp" else 1)]
        if group == "ring":
            brief = [*command[:-1], str(SLOW_RING_SCALE)]
            if measure(brief, group).get("ring_8_ns", 0) > SLOW_HOP_NS:
                command = brief
        runs.append(Run(entrant.name, group, command))
    return runs


def compete(runs: list[Run], rounds: int, figures: tables.Figures) -> list[Run]:
    """Returns the runs that failed; those are not tried again."""
    failed: list[Run] = []
    for number in range(rounds):
        print(f"Round {number + 1} of {rounds}:", end="", file=sys.stderr, flush=True)
        for group in [FLOOR, *GROUPS]:
            heat = [run for run in runs if run.group == group and run not in failed]
            if not heat:
                continue
            start, first = time.monotonic(), number % len(heat)  # nobody always goes first
            for run in heat[first:] + heat[:first]:
                values = measure(run.command, group) or measure(run.command, group)
                failed += [] if values else [run]
                for figure, value in values.items():
                    figures.add(group, figure, run.who, value)
            print(f" {group} {time.monotonic() - start:.0f}s", end="", file=sys.stderr, flush=True)
        print(file=sys.stderr)
    return failed


def processor() -> str:
    match = re.search(r"^model name\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return match[1] if match else os.uname().machine


def main() -> int:
    options = parse_options()
    isolate()
    if not {0, 1} <= os.sched_getaffinity(0):
        sys.exit("The benchmarks run on CPUs 0 and 1, and this process may not use both.")
    os.sched_setaffinity(0, {0, 1})
    options.out = options.out.resolve()
    options.out.mkdir(parents=True, exist_ok=True)

    found = contestants.find(options.prefix, options.libdir or options.prefix / "lib",
                             options.ompi5)
    entrants = [entrant for entrant in found if entrant.name in options.who]
    figures = tables.Figures({entrant.name: entrant.title for entrant in entrants})
    runs = [run for entrant in entrants for run in plan(entrant, options)]
    failed = compete(runs, options.rounds, figures)

    caption = (f"{processor()}, two cores; "
               f"{'second best' if options.rounds >= 3 else 'best'} of {options.rounds}.")
    absent = [name for name in options.who if name not in figures.titles]
    notes = [f"Not installed, and so not compared: {', '.join(absent)}.\n"] if absent else []
    notes += [f"{figures.titles[run.who]} failed in {run.group}.\n" for run in failed]
    report = "\n".join(filter(None, [caption + "\n", tables.sweep(figures),
                                     tables.workloads(figures), *notes]))
    print("\n" + report, end="")
    (options.out / "tables.md").write_text(report)
    (options.out / "rounds.json").write_text(json.dumps(figures.rounds, indent=1))
    if "sweep" in figures.rounds:
        whole = (not failed and not absent and options.rounds >= 5 and options.sizes == ALL_SIZES
                 and options.over == "sm"
                 and {*options.ways, *options.who} >= {*tables.WAYS, *plot.COLOURS})
        copies = [options.plot] if whole and options.plot else []
        for path in [options.out / "sweep.svg", *copies]:
            path.write_text(plot.draw(figures, TRANSPORTS[options.over], caption))
            print(f"Drew {path}")
    return int(any(run.who == OURS for run in failed))


if __name__ == "__main__":
    sys.exit(main())
