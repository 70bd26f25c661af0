"""The figures of a run, and the Markdown tables that judge them."""

from dataclasses import dataclass, field
from typing import NamedTuple

from contestants import FLOOR, OURS, RING_RANKS

WAYS = {"oneway": "One way", "both": "Both ways at once", "cold": "Cold buffers",
        "unaligned": "Unaligned buffers"}
NOISE = 1.05


@dataclass
class Figures:
    """Every round's value, by group of rows, figure and contestant."""

    titles: dict[str, str]
    rounds: dict[str, dict[str, dict[str, list[float]]]] = field(default_factory=dict)

    def add(self, group: str, figure: str, who: str, value: float) -> None:
        self.rounds.setdefault(group, {}).setdefault(figure, {}).setdefault(who, []).append(value)

    def of(self, group: str, figure: str) -> dict[str, float]:
        """Each contestant's second best, so that one lucky placement decides nothing. Of fewer
        than three rounds that would be the worst, so there it is the best."""
        return {who: sorted(values)[1 if len(values) >= 3 else 0]
                for who, values in self.rounds.get(group, {}).get(figure, {}).items()}

    def sweep(self, way: str) -> dict[int, dict[str, float]]:
        return {int(figure.split("_")[1]): self.of("sweep", figure)
                for figure in self.rounds.get("sweep", {}) if figure.startswith(way + "_")}


class Row(NamedTuple):
    title: str
    group: str
    figure: str
    bar: float  # our time over the best peer's, at most
    bare: str = ""  # how the names of its bare loops end
    bare_bar: float | None = None


ROWS = [
    Row("8 B latency", "sm", "latency_8_ns", 0.85, "ring_slot_8_ns"),
    Row("8 B buffered send", "sm", "bsend_8_ns", 0.75),
    Row("1 KiB", "sm", "latency_1024_ns", 0.85),
    Row("64 KiB", "sm", "latency_65536_ns", 0.9, "_65536_ns"),
    Row("1 MiB", "sm", "latency_1048576_ns", 0.6, "_1048576_ns", 1.3),
    Row("16 MiB", "sm", "latency_16777216_ns", 0.6, "_16777216_ns", 1.3),
    Row("8 B stream, a message", "sm", "stream_8_ns", 0.4),
    Row("a match among 10,000", "sm", "match10k_8_ns", 0.9),
    Row(f"{RING_RANKS} ranks on 2 cores, a hop", "ring", "ring_8_ns", 1.0),
    Row("tcp on loopback, 8 B", "tcp", "latency_8_ns", 0.95),
    Row("tcp, 1 MiB", "tcp", "latency_1048576_ns", 1.0),
    Row("tcp, 8 B stream", "tcp", "stream_8_ns", 0.2),
]


def time_text(nanoseconds: float | None) -> str:
    if nanoseconds is None:
        return ""
    for unit, worth in ("ms", 1e6), ("us", 1e3):
        if nanoseconds >= worth * 0.9995:
            return f"{nanoseconds / worth:.3g} {unit}"
    return f"{nanoseconds:.3g} ns"


def size_text(size: int) -> str:
    for unit, worth in ("MiB", 1 << 20), ("KiB", 1 << 10):
        if size >= worth:
            return f"{size / worth:g} {unit}"
    return f"{size} B"


def best_peer(values: dict[str, float]) -> float | None:
    return min((value for who, value in values.items() if who != OURS), default=None)


def ratio(ours: float | None, theirs: float | None) -> float | None:
    return ours / theirs if ours and theirs else None


def judge(value: float | None, bar: float | None) -> str:
    if value is None:
        return ""
    if bar is None:
        return f"{value:.2f}"
    return f"{value:.2f} <= {bar:g}" if value <= bar else f"{value:.2f} MISSES {bar:g}"


def markdown(lines: list[list[str]]) -> str:
    """A table that is aligned as text too. Columns with nothing in them are left out."""
    columns = [column for column in zip(*lines) if any(column[1:])]
    widths = [max(map(len, column)) for column in columns]
    rows = [[cell.rjust(width) if i else cell.ljust(width)
             for i, (cell, width) in enumerate(zip(row, widths))] for row in zip(*columns)]
    rows.insert(1, ["-" * (width - 1) + (":" if i else "-") for i, width in enumerate(widths)])
    return "".join("| " + " | ".join(row) + " |\n" for row in rows) if columns else ""


def workloads(figures: Figures) -> str:
    names = [who for who in figures.titles if who != FLOOR]
    lines = [["Workload", *(figures.titles[who] for who in names), "Bare loop",
              "Over the best peer", "Over the bare loop"]]
    for row in ROWS:
        values = figures.of(row.group, row.figure)
        bare = min((figures.of(FLOOR, loop)[FLOOR] for loop in figures.rounds.get(FLOOR, {})
                    if row.bare and loop.endswith(row.bare)), default=None)
        if values or bare:
            ours = values.get(OURS)
            lines.append([row.title, *(time_text(values.get(who)) for who in names),
                          time_text(bare), judge(ratio(ours, best_peer(values)), row.bar),
                          judge(ratio(ours, bare), row.bare_bar)])
    for title, figure, unit in [("joining a job of two", "init_ms", " ms"),
                                ("a core's use while waiting", "idle_cpu_percent", "%")]:
        if values := figures.of("sm", figure):
            cells = [f"{values[who]:g}{unit}" if who in values else "" for who in names]
            lines.append([title, *cells, "", "", ""])
    return markdown(lines)


def sweep(figures: Figures) -> str:
    """Our time at each size, and its ratio to the best peer's."""
    sweeps = [figures.sweep(way) for way in WAYS]
    lines = [["Size", *(title for way in WAYS.values() for title in (way, "Ratio"))]]
    ratios: list[float] = []
    for size in sorted({size for by_size in sweeps for size in by_size}):
        lines.append([size_text(size)])
        for values in (by_size.get(size, {}) for by_size in sweeps):
            value = ratio(values.get(OURS), best_peer(values))
            ratios += [value] if value else []
            lines[-1] += [time_text(values.get(OURS)),
                          ("LOSES " if value and value > NOISE else "") + judge(value, None)]
    if not ratios:
        return markdown(lines)
    return (f"{markdown(lines)}\n{sum(value > NOISE for value in ratios)} of {len(ratios)} points "
            f"lose to the best peer by more than {NOISE - 1:.0%}; the ratios run from "
            f"{min(ratios):.2f} to {max(ratios):.2f}.\n")
