"""The figures of a run, and what the Markdown tables of them share."""

from dataclasses import dataclass, field

from contestants import PEERS

NOISE = 1.05  # a ratio within this factor of its aim meets it


@dataclass
class Figures:
    """Every round's value, by group of rows, figure and contestant."""

    RANKING = "second best round, or the best of fewer than three"

    titles: dict[str, str]
    rounds: dict[str, dict[str, dict[str, list[float]]]] = field(default_factory=dict)

    def add(self, group: str, figure: str, who: str, value: float) -> None:
        self.rounds.setdefault(group, {}).setdefault(figure, {}).setdefault(who, []).append(value)

    def values(self, group: str, figure: str) -> dict[str, list[float]]:
        """Each contestant's, in the order in which they were measured."""
        return self.rounds.get(group, {}).get(figure, {})

    def of(self, group: str, figure: str) -> dict[str, float]:
        """Each contestant's second best, so that one lucky placement of the cores decides
        nothing. With fewer than three rounds that would be the worst, so the best is used."""
        return {who: sorted(values)[1 if len(values) >= 3 else 0]
                for who, values in self.values(group, figure).items()}


def time_text(nanoseconds: float | None) -> str:
    if nanoseconds is None:
        return ""
    for unit, worth in ("s", 1e9), ("ms", 1e6), ("us", 1e3):
        if nanoseconds >= worth * 0.9995:
            return f"{nanoseconds / worth:.3g} {unit}"
    return f"{nanoseconds:.3g} ns"


def size_text(size: int) -> str:
    for unit, worth in ("MiB", 1 << 20), ("KiB", 1 << 10):
        if size >= worth:
            return f"{size / worth:g} {unit}"
    return f"{size} B"


def best_peer(values: dict[str, float]) -> float | None:
    return min((value for who, value in values.items() if who in PEERS), default=None)


def ratio(ours: float | None, theirs: float | None) -> float | None:
    return ours / theirs if ours and theirs else None


def ratio_text(value: float) -> str:
    return f"{value:.2g}" if 0 < value < 0.1 else f"{value:.2f}"


def against_aim(value: float | None, aim: float | None) -> str:
    if value is None:
        return ""
    if aim is None:
        return ratio_text(value)
    return f"{ratio_text(value)} {'meets' if value <= aim * NOISE else 'MISSES'} {aim:g}"


def markdown(lines: list[list[str]]) -> str:
    """A table that is aligned as text too. Columns with nothing in them are left out."""
    columns = [column for column in zip(*lines) if any(column[1:])]
    widths = [max(map(len, column)) for column in columns]
    rows = [[cell.rjust(width) if i else cell.ljust(width)
             for i, (cell, width) in enumerate(zip(row, widths))] for row in zip(*columns)]
    rows.insert(1, ["-" * (width - 1) + (":" if i else "-") for i, width in enumerate(widths)])
    return "".join("| " + " | ".join(row) + " |\n" for row in rows) if columns else ""


def section(title: str, table: str, note: str) -> str:
    return f"## {title}\n\n{table}\n{note}\n" if table else ""
