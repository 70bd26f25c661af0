"""The workloads of `opal_bench --suite ops`, beside ucx_perftest and each MPI's MPI_Allreduce."""

import argparse
import sys
from typing import NamedTuple

import perftest
from contestants import MPIS, OURS, UCX, Contestant
from runs import Run
from tables import Figures, against_aim, best_peer, markdown, ratio, section, time_text


class Row(NamedTuple):
    title: str
    figure: str
    aim: float  # the highest allowed ratio of our time to the fastest rival's


ROWS = [
    Row("8 B active message, one way", "am_8_ns", 0.8),
    Row("the same in a stream, a message", "am_stream_8_ns", 0.5),
    Row("8 B put, one way", "put_8_ns", 0.9),
    Row("fetch-and-add of 8 B", "fetch_add_8_ns", 0.8),
    Row("1 MiB in a stream, a put", "put_stream_1048576_ns", 1.0),
    Row("allreduce of 8 B", "allreduce_8_ns", 0.8),
    Row("allreduce of 1 MiB", "allreduce_1048576_ns", 0.8),
]


def plan(entrant: Contestant, group: str, options: argparse.Namespace) -> Run | None:
    scale = str(options.scale)
    if entrant.name == OURS:
        command = [*entrant.launch["sm"], str(options.prefix / "bin/opal_bench"),
                   "--suite", "ops", "--parsable", "--scale", scale]
    elif entrant.name == UCX:
        command = [sys.executable, "-B", perftest.__file__, entrant.program, scale]
    elif entrant.name in MPIS:
        command = [*entrant.launch["sm"], entrant.build("mpi_bench.c", options.out), scale,
                   *(row.figure for row in ROWS if row.figure not in perftest.TESTS)]
    else:
        return None
    return Run(entrant.name, group, command)


def table(figures: Figures) -> str:
    lines = [["Workload", *figures.titles.values(), "Over the best peer"]]
    for row in ROWS:
        if values := figures.of("ops", row.figure):
            lines.append([row.title, *(time_text(values.get(who)) for who in figures.titles),
                          against_aim(ratio(values.get(OURS), best_peer(values)), row.aim)])
    return section("Operations for runtimes", markdown(lines), f"A time is the {figures.RANKING}.")
