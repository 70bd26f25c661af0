"""The workloads of app_bench.c: libopal's own API beside the fastest rival library.

Two virtual cores move between sharing a cache ("near") and not ("far"), which changes every figure
up to threefold. Each batch says where it ran, so medians are compared within one placement only."""

import argparse
import re
from statistics import median
from typing import NamedTuple

from contestants import ADAPTER, FLOOR, OURS, TRANSPORTS, UCX, Contestant
from runs import Run, Values
from tables import Figures, against_aim, best_peer, markdown, ratio, section, time_text

# Each workload's target: the highest allowed ratio of our time to the fastest rival's.
WORKLOADS = {
    "pingpong_8": 0.7, "pingpong_64": 0.75, "pingpong_1k": 0.85,
    "pingpong_64k": 0.85, "pingpong_1m": 0.7, "pingpong_16m": 0.9,
    "exchange_8": 0.8, "exchange_8k": 0.9, "exchange_256k": 0.9, "exchange_4m": 1.0,
    "stream_8": 0.5, "stream_4k": 0.9, "stream_128k": 0.9, "barrier": 0.8,
    "after_100us_8": 1.25, "after_1ms_8": 1.25, "after_1ms_256k": 1.0,
}
THREAD_SAFE_AIMS = {"pingpong_8": 0.8, "exchange_8": 0.8, "stream_8": 0.6}
BATCHES = 3  # of a workload, in each half of a run
FEWEST = 5  # the fewest batches from which a median is taken
NEAR_MOST = 130  # nanoseconds; within one cache a line takes 30 to 110, by the cores and their load
COLUMNS = ("", " before", " after")  # suffixes of the names of a batch's time and its two probes


class Placement(NamedTuple):
    """A range of the nanoseconds that a cache line takes between the cores."""

    name: str
    low: float
    high: float

    def holds(self, *probes: float) -> bool:
        return all(self.low <= probe < self.high for probe in probes)


def read(output: str) -> Values:
    batches = re.findall(r"^(\w+) ([\d.]+) ([\d.]+) ([\d.]+)$", output, re.MULTILINE)
    return [(name + column, float(value))
            for name, *values in batches for column, value in zip(COLUMNS, values)]


def plan(entrant: Contestant, group: str, options: argparse.Namespace) -> Run | None:
    if entrant.name in (FLOOR, UCX):
        return None
    return Run(entrant.name, group,
               [*entrant.launch[options.over], entrant.build("app_bench.c", options.out),
                *(["--thread-safe"] if options.thread_safe else []), str(BATCHES),
                *options.workloads], read)


def placements(probes: list[float]) -> list[Placement]:
    """Near is up to twice the time of the fastest probes, and at least NEAR_MOST. Far counts if
    over a tenth were slower, and leaves out the slowest, which were interrupted."""
    border = max(2 * sorted(probes)[len(probes) // 50], NEAR_MOST)
    slower = [probe for probe in probes if probe >= border]
    found = [Placement("near", 0, border)]
    if len(slower) > len(probes) / 10:
        found.append(Placement("far", border, 1.6 * median(slower)))
    return found


def row(figures: Figures, workload: str, place: Placement, aim: float | None) -> list[str]:
    times, before, after = (figures.values("app", workload + column) for column in COLUMNS)
    here = {who: [time for time, *probes in zip(times[who], before[who], after[who])
                  if place.holds(*probes)] for who in times}
    medians = {who: median(each) for who, each in here.items() if len(each) >= FEWEST}
    if times.keys() - medians.keys() - {ADAPTER}:
        verdict = ["too few batches", ""]
    else:
        best = best_peer(medians)
        verdict = [against_aim(ratio(medians.get(OURS), best), aim),
                   against_aim(ratio(medians.get(ADAPTER), best), None)]
    cells = ["too few" if who in times and who not in medians else time_text(medians.get(who))
             for who in figures.titles]
    return [workload, place.name, *cells, *verdict]


def table(figures: Figures, over: str, thread_safe: bool) -> str:
    workloads = [name for name in WORKLOADS if figures.values("app", name)]
    probes = [probe for name in workloads
              for each in figures.values("app", name + " before").values() for probe in each]
    if not probes:
        return ""
    places = placements(probes)
    aims = {} if over != "sm" else THREAD_SAFE_AIMS if thread_safe else WORKLOADS
    lines = [["Workload", "Cores", *figures.titles.values(), "libopal over the best peer",
              "opal_mpirun over the best peer"],
             *(row(figures, name, place, aims.get(name)) for name in workloads for place in places)]
    distances = " and ".join(f"{time_text(median(filter(place.holds, probes)))} when {place.name}"
                             for place in places)
    return section(f"Application workloads over {TRANSPORTS[over]}"
                   + (", thread-safe" if thread_safe else ""), markdown(lines),
                   f"Times are medians of at least {FEWEST} batches in one placement of the cores. "
                   f"A cache line took {distances}.")
