#!/usr/bin/env python3
"""Runs libopal and the MPI libraries that are installed in interleaved rounds on two cores, and
prints how libopal's times compare. `make bench BENCH='OPTION...'` calls this."""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Callable, Iterable, NamedTuple

import app
import contestants
import echo
import ops
import plot
import programs
import sweep
from contestants import MPIS, OURS, PEERS, TRANSPORTS, Contestant
from perftest import ISOLATED
from runs import Run, compete
from tables import NOISE, Figures


class Group(NamedTuple):
    """Rows that are measured together. `plan` builds a contestant's program and returns what it
    runs in each round, or None if it takes no part."""

    plan: Callable[[Contestant, str, argparse.Namespace], Run | None]
    rounds: int
    help: str


GROUPS = {
    "lammps2": Group(programs.plan, 10, "LAMMPS with 2 ranks, on opal_mpirun and ompi4"),
    "lammps8": Group(programs.plan, 8, "the same with 8 ranks on 2 cores"),
    "hpcc": Group(programs.plan, 4, "hpcc with 2 ranks, on the same two"),
    "mpi": Group(programs.plan, 6, "the 8 B echo and deep matching, on the same two"),
    "app": Group(app.plan, 10, "workloads shaped like applications"),
    "sm": Group(echo.plan, 5, "echoes over shared memory, and the bare loops"),
    "tcp": Group(echo.plan, 4, "echoes over tcp"),
    "ops": Group(ops.plan, 5, "active messages, one-sided calls and allreduce"),
    "idle": Group(echo.plan, 1, "the share of a core that a waiting rank uses"),
    "sweep": Group(sweep.plan, 5, "every size in four ways; runs only when --rows names it"),
}


def names_from(known: Iterable[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        if unknown := set(text.split(",")) - set(known):
            raise argparse.ArgumentTypeError(f"{min(unknown)!r} is none of {', '.join(known)}")
        return text.split(",")
    return parse


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError("give a whole number from 1")
    return int(text)


def size_range(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)([km]?):(\d+)([km]?)", text.lower())
    if not match:
        raise argparse.ArgumentTypeError("write the least and the most bytes, such as 4k:1m")
    worth = {"": 1, "k": 1 << 10, "m": 1 << 20}
    return int(match[1]) * worth[match[2]], int(match[3]) * worth[match[4]]


def parse_options() -> argparse.Namespace:
    rows = "".join(f"  {name:8}{group.rounds:3}  {group.help}\n" for name, group in GROUPS.items())
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"rows, and their rounds:\n{rows}",
                                     formatter_class=argparse.RawDescriptionHelpFormatter)
    for flag, known in [("--rows", list(GROUPS)), ("--who", contestants.NAMES),
                        ("--workloads", list(app.WORKLOADS)), ("--ways", list(sweep.WAYS))]:
        parser.add_argument(flag, type=names_from(known), default=known, metavar="LIST",
                            help="some of " + ", ".join(known))
    parser.set_defaults(rows=[name for name in GROUPS if name != "sweep"])
    parser.add_argument("--rounds", type=positive, help="for all rows, in place of their own")
    parser.add_argument("--over", choices=TRANSPORTS, default="sm",
                        help="the transport of app and sweep")
    parser.add_argument("--thread-safe", action="store_true",
                        help="run app on a thread-safe worker, and with MPI_THREAD_MULTIPLE")
    parser.add_argument("--cells", type=positive, help="LAMMPS gets 4 * CELLS^3 atoms")
    parser.add_argument("--steps", type=positive, help="the length of LAMMPS's run")
    parser.add_argument("--scale", type=positive, default=1,
                        help="divide the counts of ops, to see that it runs")
    parser.add_argument("--sizes", type=size_range, default=sweep.ALL_SIZES, metavar="LEAST:MOST",
                        help="the part of the sweep to run, such as 4k:1m")
    parser.add_argument("--ompi5", type=Path, metavar="PREFIX",
                        help="an installation of Open MPI 5 with UCX")
    parser.add_argument("--prefix", type=Path, required=True, help="where libopal is installed")
    parser.add_argument("--libdir", type=Path, help="its libraries, if not in PREFIX/lib")
    parser.add_argument("--out", type=Path, required=True,
                        help="a folder for the programs, tables.md, rounds.json and sweep.svg")
    parser.add_argument("--plot", type=Path, help="a copy of sweep.svg, made only by a whole sweep")
    options = parser.parse_args()
    if options.ompi5 and not (options.ompi5 / "bin/mpirun").exists():
        parser.error(f"{options.ompi5} has no bin/mpirun")
    for name in "ompi5", "prefix", "libdir", "out":  # the programs run in another directory
        if path := getattr(options, name):
            setattr(options, name, path.resolve())
    return options


def isolate() -> None:
    """Starts again in a network namespace with nothing but loopback, where that is permitted.
    Open MPI 5's launcher and ucx_perftest listen on every interface, whatever they are told."""
    if os.environ.get(ISOLATED):
        return
    unshare = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else []),
               "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    if subprocess.run(["env", *unshare, "true"], stderr=subprocess.DEVNULL).returncode == 0:
        os.execvp("unshare", [*unshare, "env", f"{ISOLATED}=1", sys.executable, "-B", *sys.argv])


def processor() -> str:
    match = re.search(r"^model name\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return match[1] if match else os.uname().machine


def draw_sweep(figures: Figures, options: argparse.Namespace, rounds: int, failed: bool) -> None:
    whole = (not failed and rounds >= 5 and options.sizes == sweep.ALL_SIZES
             and options.over == "sm"
             and {*options.ways, *figures.titles} >= {*sweep.WAYS, OURS, *MPIS})
    caption = f"{processor()}, two cores; {'second best' if rounds >= 3 else 'best'} of {rounds}."
    for path in [options.out / "sweep.svg", *([options.plot] if whole and options.plot else [])]:
        path.write_text(plot.draw(figures, TRANSPORTS[options.over], caption))
        print(f"Drew {path}")


def main() -> int:
    options = parse_options()
    isolate()
    if not {0, 1} <= os.sched_getaffinity(0):
        sys.exit("The benchmarks run on CPUs 0 and 1, and this process may not use both.")
    os.sched_setaffinity(0, {0, 1})
    options.out.mkdir(parents=True, exist_ok=True)

    found = contestants.find(options.prefix, options.libdir or options.prefix / "lib",
                             options.ompi5)
    entrants = [entrant for entrant in found if entrant.name in options.who]
    figures = Figures({entrant.name: entrant.title for entrant in entrants})
    absent = [name for name in options.who if name not in figures.titles]
    rounds: dict[str, int] = {}
    for name in filter(options.rows.__contains__, GROUPS):
        if name in programs.COMMANDS and not shutil.which(programs.COMMANDS[name]):
            absent.append(programs.COMMANDS[name])
        else:
            rounds[name] = options.rounds or GROUPS[name].rounds
    runs = [run for name in rounds for entrant in entrants
            if (run := GROUPS[name].plan(entrant, name, options))]
    if not runs:
        sys.exit("Nothing that is installed and that --who names takes part in these rows.")
    failed = compete(runs, rounds, options.out, figures)
    wrong = programs.differences(figures)

    counts = ", ".join(f"{name} {count}" for name, count in rounds.items())
    report = "\n".join(filter(None, [
        f"{processor()}, two cores. Rounds: {counts}. "
        f"A figure within {NOISE - 1:.0%} of its aim meets it.\n",
        programs.table(figures), app.table(figures, options.over, options.thread_safe),
        echo.table(figures), ops.table(figures), echo.idle_table(figures), sweep.table(figures),
        f"Not installed, and so left out: {', '.join(dict.fromkeys(absent))}.\n" if absent else "",
        *(f"{figures.titles[run.who]} failed in {run.group}.\n" for run in failed),
        *(f"opal_mpirun failed in {name}: {why}.\n" for name, why in wrong.items())]))
    print("\n" + report, end="")
    (options.out / "tables.md").write_text(report)
    (options.out / "rounds.json").write_text(json.dumps(figures.rounds, indent=1))
    if "sweep" in figures.rounds:
        draw_sweep(figures, options, rounds["sweep"], bool(failed))
    return int(bool(wrong) or any(run.who not in PEERS for run in failed))


if __name__ == "__main__":
    sys.exit(main())
