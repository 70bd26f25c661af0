"""Unmodified MPI programs through opal_mpirun, beside the same programs on stock Open MPI. Each
round runs the two back to back, and a row's verdict is the median of those pairs' ratios."""

import argparse
import re
import shutil
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

from contestants import ADAPTER, SOURCES, STOCK, Contestant
from runs import Run, Values
from tables import Figures, against_aim, markdown, ratio_text, section, time_text

COMMANDS = {"lammps2": "lmp", "lammps8": "lmp", "hpcc": "hpcc"}
LAMMPS_RANKS = {"lammps2": 2, "lammps8": 8}
RESULT = "result "  # the prefix of the figures that must be the same on both sides


class Row(NamedTuple):
    title: str
    group: str
    figure: str
    aim: float | None = None  # the highest allowed ratio of our time to stock Open MPI's


ROWS = [
    Row("LAMMPS, 2 ranks, loop time", "lammps2", "loop_ns", 0.95),
    Row("LAMMPS, 2 ranks, wall time", "lammps2", "wall_ns"),
    Row("LAMMPS, 8 ranks on 2 cores, loop time", "lammps8", "loop_ns", 0.95),
    Row("LAMMPS, 8 ranks on 2 cores, wall time", "lammps8", "wall_ns"),
    Row("hpcc, 2 ranks, wall time", "hpcc", "wall_ns"),
    Row("8 B echo, beside ob1 with vader", "mpi", "latency_8_ns", 0.7),
    Row("a match among 10,000, beside ob1 with vader", "mpi", "match10k_8_ns", 0.01),
]


def read_lammps(output: str) -> Values:
    """The loop time, and the temperature, energies and pressure of every step that was printed."""
    match = re.search(r"^Step (.*?)\n(.*)^Loop time of (\S+)", output, re.MULTILINE | re.DOTALL)
    if not match:
        return []
    steps = [line.split() for line in match[2].splitlines() if re.match(r" *\d+ ", line)]
    return [("loop_ns", float(match[3]) * 1e9),
            *((f"{RESULT}{name} at step {step}", float(value))
              for step, *values in steps for name, value in zip(match[1].split(), values))]


def read_hpcc(report: Path, _output: str) -> Values:
    """hpcc checks its own results. It appends to its report, so each is removed once read."""
    text = report.read_text() if report.exists() else ""
    report.unlink(missing_ok=True)
    return [(RESULT + "Success", 1)] if re.findall(r"\nSuccess=(\d+)", text)[-1:] == ["1"] else []


def plan(entrant: Contestant, group: str, options: argparse.Namespace) -> Run | None:
    if entrant.name not in (ADAPTER, STOCK):
        return None
    if group == "mpi":
        return Run(entrant.name, group,
                   [*entrant.launch["sm"], entrant.build("mpi_bench.c", options.out), "1",
                    *(row.figure for row in ROWS if row.group == group)])
    launch = entrant.launch["defaults"]
    if group == "hpcc":
        shutil.copyfile(SOURCES / "hpccinf.txt", options.out / "hpccinf.txt")
        return Run(entrant.name, group, [*launch, "-n", "2", COMMANDS[group]],
                   partial(read_hpcc, options.out / "hpccoutf.txt"))
    command = [*launch, "-n", str(LAMMPS_RANKS[group]), COMMANDS[group], "-log", "none",
               "-in", str(SOURCES.parent / "examples/melt.in")]
    for name in "cells", "steps":
        if value := getattr(options, name):
            command += ["-var", name, str(value)]
    return Run(entrant.name, group, command, read_lammps, seconds=300)


def differences(figures: Figures) -> dict[str, str]:
    """For each group in which some run's result is not stock Open MPI's, the first such result."""
    found: dict[str, str] = {}
    for group, by_figure in figures.rounds.items():
        for figure, by_who in by_figure.items():
            for ours, stock in zip(by_who.get(ADAPTER, []), by_who.get(STOCK, [])):
                if figure.startswith(RESULT) and ours != stock:
                    found.setdefault(group, f"{figure.removeprefix(RESULT)} is {ours}, not {stock}")
    return found


def table(figures: Figures) -> str:
    sides, wrong = (ADAPTER, STOCK), differences(figures)
    lines = [["Program", *(figures.titles.get(who, who) for who in sides), "Ratio",
              "Least and greatest ratio"]]
    for row in ROWS:
        times = [figures.values(row.group, row.figure).get(who, []) for who in sides]
        ratios = [ours / stock for ours, stock in zip(*times)]
        verdict = ["", ""]
        if row.group in wrong:
            verdict = ["WRONG RESULTS", ""]
        elif ratios:
            verdict = [against_aim(median(ratios), row.aim),
                       f"{ratio_text(min(ratios))} to {ratio_text(max(ratios))}"]
        if any(times):
            lines.append([row.title, *(time_text(median(each)) if each else "" for each in times),
                          *verdict])
    return section("MPI programs", markdown(lines),
                   "Times are medians. The ratio is the median over pairs of runs.")
