"""What one benchmark found, as Markdown."""

import dataclasses
from collections.abc import Iterable, Sequence

Cell = str | float


def text(cell: Cell) -> str:
    """Numbers get three significant digits, or all that they have before the point."""
    if isinstance(cell, str):
        return cell
    return f"{cell:,.0f}" if isinstance(cell, int) or abs(cell) >= 99.95 else f"{cell:#.3g}"


def table(header: Sequence[str], rows: Iterable[Sequence[Cell]]) -> str:
    head, *body = ("| " + " | ".join(map(text, row)) + " |" for row in (header, *rows))
    return "\n".join([head, "|" + "---|" * len(header), *body])


@dataclasses.dataclass
class Target:
    what: str
    figure: float
    at_least: float | None
    at_most: float | None

    @property
    def is_met(self) -> bool:
        too_low = self.at_least is not None and not self.figure >= self.at_least
        too_high = self.at_most is not None and not self.figure <= self.at_most
        return not too_low and not too_high

    def row(self) -> list[Cell]:
        bounds = {"at least": self.at_least, "at most": self.at_most}
        wanted = ", ".join(f"{k} {bound:,g}" for k, bound in bounds.items() if bound is not None)
        return [self.what, self.figure, wanted, "met" if self.is_met else "**missed**"]


def targets_table(targets: Iterable[Target]) -> str:
    return table(["", "Figure", "Target", ""], (target.row() for target in targets))
