"""The size sweep of sweep.c: libopal's time at each size, and its ratio to the fastest rival's."""

import argparse

from contestants import MPIS, OURS, Contestant
from runs import Run
from tables import (NOISE, Figures, against_aim, best_peer, markdown, ratio, section, size_text,
                    time_text)

WAYS = {"oneway": "One way", "both": "Both ways at once", "cold": "Cold buffers",
        "unaligned": "Unaligned buffers"}
ALL_SIZES = (1, 64 << 20)


def plan(entrant: Contestant, group: str, options: argparse.Namespace) -> Run | None:
    if entrant.name not in (OURS, *MPIS):
        return None
    return Run(entrant.name, group,
               [*entrant.launch[options.over], entrant.build("sweep.c", options.out),
                *map(str, options.sizes), *options.ways], seconds=120)


def times(figures: Figures, way: str) -> dict[int, dict[str, float]]:
    """By size and contestant."""
    return {int(figure.split("_")[1]): figures.of("sweep", figure)
            for figure in figures.rounds.get("sweep", {}) if figure.startswith(way + "_")}


def table(figures: Figures) -> str:
    sweeps = [times(figures, way) for way in WAYS]
    lines = [["Size", *(title for way in WAYS.values() for title in (way, "Ratio"))]]
    ratios: list[float] = []
    for size in sorted({size for by_size in sweeps for size in by_size}):
        lines.append([size_text(size)])
        for values in (by_size.get(size, {}) for by_size in sweeps):
            value = ratio(values.get(OURS), best_peer(values))
            ratios += [value] if value else []
            lines[-1] += [time_text(values.get(OURS)),
                          ("LOSES " if value and value > NOISE else "") + against_aim(value, None)]
    note = f"A time is the {figures.RANKING}."
    if ratios:
        note += (f" {sum(value > NOISE for value in ratios)} of {len(ratios)} points lose to the "
                 f"best peer by more than {NOISE - 1:.0%}; the ratios run from {min(ratios):.2f} "
                 f"to {max(ratios):.2f}.")
    return section("Sizes", markdown(lines), note)
