"""Runs the contestants' commands in turn, round by round, and collects their figures."""

import re
import shlex
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Callable

from contestants import PEERS
from tables import Figures

Values = list[tuple[str, float]]


def named_values(output: str) -> Values:
    return [(name, float(value))
            for name, value in re.findall(r"^(\w+) (\d+\.?\d*)$", output, re.MULTILINE)]


@dataclass
class Run:
    """What one contestant does in each round of a group of rows."""

    who: str
    group: str
    command: list[str]
    read: Callable[[str], Values] = named_values  # finds none in the output of a failed run
    seconds: int = 60  # the time limit


def measure(run: Run, folder: Path) -> Values:
    """The figures of one run, with its wall time, or none after saying why it failed."""
    limit = ["timeout", "--foreground", "--kill-after=5", str(run.seconds)]
    start = time.monotonic_ns()
    result = subprocess.run([*limit, *run.command], cwd=folder, stdin=subprocess.DEVNULL,
                            capture_output=True, text=True)
    wall = time.monotonic_ns() - start
    if result.returncode == 0 and (values := run.read(result.stdout)):
        return [*values, ("wall_ns", wall)]
    print(f"\nThis gave no valid result, and exited with status {result.returncode}: "
          f"{shlex.join(run.command)}\n{(result.stdout + result.stderr)[-2000:]}", file=sys.stderr)
    return []


def compete(runs: list[Run], rounds: dict[str, int], folder: Path, figures: Figures) -> list[Run]:
    """Gives each group its number of rounds. Returns the runs that failed, which take no part in
    later rounds."""
    failed: list[Run] = []
    most = max((rounds[run.group] for run in runs), default=0)
    for number in range(most):
        print(f"Round {number + 1} of {most}:", end="", file=sys.stderr, flush=True)
        for group in rounds:
            heat = [run for run in runs if run.group == group and run not in failed]
            if not heat or number >= rounds[group]:
                continue
            start, first = time.monotonic(), number % len(heat)  # nobody always goes first
            for run in heat[first:] + heat[:first]:
                values = measure(run, folder)
                if not values and run.who in PEERS:  # some hang now and then as they finalise
                    values = measure(run, folder)
                failed += [] if values else [run]
                for figure, value in values:
                    figures.add(group, figure, run.who, value)
            print(f" {group} {time.monotonic() - start:.0f}s", end="", file=sys.stderr, flush=True)
        print(file=sys.stderr)
    return failed
