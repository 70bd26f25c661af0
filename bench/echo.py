"""The workloads of opal_bench and mpi_bench.c, which return their buffers unread, beside the bare
loops of floor.c; and the share of a core that a waiting rank uses."""

import argparse
from typing import NamedTuple

from contestants import ADAPTER, FLOOR, OURS, UCX, Contestant
from runs import Run
from tables import Figures, against_aim, best_peer, markdown, ratio, section, time_text

TCP_SCALE = 10
IDLE, IDLE_AIM = "idle_cpu_percent", 1.0


class Row(NamedTuple):
    title: str
    group: str
    figure: str
    aim: float  # the highest allowed ratio of our time to the fastest rival's
    bare: str = ""  # the suffix of the names of its loops in floor.c
    bare_aim: float | None = None


ROWS = [
    Row("8 B latency", "sm", "latency_8_ns", 0.85, "ring_slot_8_ns"),
    Row("8 B buffered send", "sm", "bsend_8_ns", 0.75),
    Row("1 KiB", "sm", "latency_1024_ns", 0.85),
    Row("64 KiB", "sm", "latency_65536_ns", 0.9, "_65536_ns"),
    Row("1 MiB", "sm", "latency_1048576_ns", 0.6, "_1048576_ns", 1.3),
    Row("16 MiB", "sm", "latency_16777216_ns", 0.6, "_16777216_ns", 1.3),
    Row("8 B stream, a message", "sm", "stream_8_ns", 0.4),
    Row("a match among 10,000", "sm", "match10k_8_ns", 0.9),
    Row("tcp on loopback, 8 B", "tcp", "latency_8_ns", 0.95),
    Row("tcp, 1 MiB", "tcp", "latency_1048576_ns", 1.0),
    Row("tcp, 8 B stream", "tcp", "stream_8_ns", 0.2),
]


def plan(entrant: Contestant, group: str, options: argparse.Namespace) -> Run | None:
    if entrant.name == FLOOR:
        return Run(FLOOR, group, [entrant.build("floor.c", options.out)]) if group == "sm" else None
    if entrant.name == UCX or (entrant.name == ADAPTER and group != "idle"):
        return None
    over, scale = ("tcp", TCP_SCALE) if group == "tcp" else ("sm", 1)
    wanted = [IDLE] if group == "idle" else [row.figure for row in ROWS if row.group == group]
    if entrant.name == OURS:
        program = [str(options.prefix / "bin/opal_bench"), "--parsable", "--scale", str(scale)]
    else:
        program = [entrant.build("mpi_bench.c", options.out), str(scale), *wanted]
    # A library that hangs over tcp would otherwise hold up the round for a minute.
    return Run(entrant.name, group, [*entrant.launch[over], *program],
               seconds=15 if over == "tcp" else 60)


def table(figures: Figures) -> str:
    names = [who for who in figures.titles if who != FLOOR]
    loops = {loop: figures.of("sm", loop)[FLOOR] for loop in figures.rounds.get("sm", {})
             if FLOOR in figures.values("sm", loop)}
    lines = [["Workload", *(figures.titles[who] for who in names), "Bare loop",
              "Over the best peer", "Over the bare loop"]]
    for row in ROWS:
        values = figures.of(row.group, row.figure)
        bare = min((time for loop, time in loops.items() if row.bare and loop.endswith(row.bare)),
                   default=None)
        if values or bare:
            ours = values.get(OURS)
            lines.append([row.title, *(time_text(values.get(who)) for who in names),
                          time_text(bare), against_aim(ratio(ours, best_peer(values)), row.aim),
                          against_aim(ratio(ours, bare), row.bare_aim)])
    if values := figures.of("sm", "init_ms"):
        lines.append(["joining a job of two",
                      *(f"{values[who]:g} ms" if who in values else "" for who in names),
                      "", "", ""])
    return section("Echoes", markdown(lines), f"A time is the {figures.RANKING}.")


def idle_table(figures: Figures) -> str:
    percents = figures.of("idle", IDLE)
    lines = [["Library", "Percent of a core"],
             *([title, against_aim(percents[who], IDLE_AIM if who in (OURS, ADAPTER) else None)]
               for who, title in figures.titles.items() if who in percents)]
    return section("Waiting", markdown(lines), "A rank waits 3 s for a message.")
