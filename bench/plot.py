"""Draws the size sweep as SVG: for each way, the times, and below them our ratio to the fastest
rival library."""

import math
from html import escape
from typing import Callable

from contestants import OURS
from sweep import WAYS, times
from tables import Figures, best_peer, ratio, size_text, time_text

# Okabe and Ito's colours, which every kind of colour vision tells apart.
COLOURS = {OURS: "#d55e00", "ompi4": "#0072b2", "mpich": "#009e73", "ompi5": "#56b4e9",
           "ompi5-ucx": "#cc79a7"}
WIDTH, TIMES_HEIGHT, RATIO_HEIGHT = 400, 220, 70
CELL_WIDTH, CELL_HEIGHT, LEFT, TOP = 480, 385, 70, 85

Scale = Callable[[float], float]


def text(x: float, y: float, words: str, anchor: str = "start", more: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}"{more}>{escape(words)}</text>'


def line(points: list[tuple[float, float]], colour: str = "#ddd", width: float = 1) -> str:
    path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    return f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="{width}"/>'


def curve(who: str, points: list[tuple[float, float]]) -> str:
    return line(points, COLOURS[who], 2.5 if who == OURS else 1.3)


def rule(y: float, label: str, colour: str = "#ddd") -> str:
    return line([(0, y), (WIDTH, y)], colour) + text(-6, y + 4, label, "end")


def logarithmic(least: float, most: float, start: float, end: float) -> Scale:
    span = math.log(most / least) or 1
    return lambda value: start + (end - start) * math.log(value / least) / span


def times_panel(sweep: dict[int, dict[str, float]], x: Scale) -> list[str]:
    every = [time for values in sweep.values() for time in values.values()]
    low, high = math.floor(math.log10(min(every))), math.ceil(math.log10(max(every)))
    y = logarithmic(10**low, 10**high, TIMES_HEIGHT, 0)
    parts = [rule(y(10**power), time_text(10**power)) for power in range(low, high + 1)]
    for who in reversed(COLOURS):  # ours on top
        if points := [(x(size), y(values[who])) for size, values in sweep.items() if who in values]:
            parts.append(curve(who, points))
    return parts


def ratio_panel(sweep: dict[int, dict[str, float]], x: Scale, top: float) -> list[str]:
    ratios = {size: value for size, values in sweep.items()
              if (value := ratio(values.get(OURS), best_peer(values)))}
    most = max(1, math.ceil(max(ratios.values(), default=1) * 2) / 2)

    def y(value: float) -> float:
        return top + RATIO_HEIGHT * (1 - value / most)

    return [*(rule(y(value), f"{value:g}", "#555" if value == 1 else "#ddd")
              for value in sorted({0, 1, most})),
            text(4, y(0) - 4, "libopal's time over the best peer's", more=' fill="#555"'),
            curve(OURS, [(x(size), y(value)) for size, value in ratios.items()])]


def cell(title: str, sweep: dict[int, dict[str, float]]) -> list[str]:
    x = logarithmic(min(sweep), max(sweep), 0, WIDTH)
    ratio_top = TIMES_HEIGHT + 20
    bottom = ratio_top + RATIO_HEIGHT
    parts = [text(0, -12, title, more=' font-weight="bold" font-size="14"')]
    for size in (1 << power for power in (0, 5, 10, 15, 20, 26)):
        if size in sweep:
            parts += [line([(x(size), 0), (x(size), bottom)]),
                      text(x(size), bottom + 16, size_text(size), "middle")]
    return parts + times_panel(sweep, x) + ratio_panel(sweep, x, ratio_top)


def draw(figures: Figures, transport: str, caption: str) -> str:
    sweeps = {title: sweep for way, title in WAYS.items() if (sweep := times(figures, way))}
    width, height = 2 * CELL_WIDTH + 30, TOP + CELL_HEIGHT * math.ceil(len(sweeps) / 2) - 40
    parts = [f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" '
             'font-family="sans-serif" font-size="12">',
             f'<rect width="{width}" height="{height}" fill="white"/>',
             text(LEFT, 20, f"Time of a message over {transport}; lower is better. {caption}")]
    for i, who in enumerate(who for who in figures.titles if who in COLOURS):
        left = LEFT + 165 * i
        parts += [curve(who, [(left, 40), (left + 24, 40)]),
                  text(left + 30, 44, figures.titles[who])]
    for i, (title, sweep) in enumerate(sweeps.items()):
        corner = f"{LEFT + i % 2 * CELL_WIDTH} {TOP + i // 2 * CELL_HEIGHT}"
        parts += [f'<g transform="translate({corner})">', *cell(title, sweep), "</g>"]
    return "\n".join([*parts, "</svg>\n"])
