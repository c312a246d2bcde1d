"""The kinds of panel that a plot can have, and their drawing as SVG."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter

PANEL_INCHES = (4.8, 3.0)
PANELS_PER_ROW = 2
POINTS_MAX = 150
PLAIN = FuncFormatter(lambda value, _: f"{value:,g}")


def _thinned(points: Sequence[tuple[float, float]]) -> Sequence[tuple[float, float]]:
    """Keeps the highest point of each stretch, and both ends."""
    step = len(points) // POINTS_MAX
    if step < 2:
        return points
    stretches = (points[at : at + step] for at in range(0, len(points), step))
    peaks = (max(stretch, key=lambda point: point[1]) for stretch in stretches)
    return [points[0], *peaks, points[-1]]


@dataclasses.dataclass
class Bars:
    title: str
    unit: str
    values: Mapping[str, float]

    def draw(self, axes: Axes) -> None:
        bars = axes.barh(list(self.values), list(self.values.values()))
        axes.bar_label(
            bars, [f"{v:,.0f}" if v >= 100 else f"{v:.3g}" for v in self.values.values()]
        )
        axes.invert_yaxis()
        axes.margins(x=0.15)
        axes.set_xlabel(self.unit)


@dataclasses.dataclass
class Lines:
    title: str
    x_unit: str
    y_unit: str
    series: Mapping[str, Sequence[tuple[float, float]]]

    def draw(self, axes: Axes) -> None:
        for name, points in self.series.items():
            axes.plot(*zip(*_thinned(points), strict=True), label=name)
        axes.set(xlabel=self.x_unit, ylabel=self.y_unit)
        axes.set_ylim(bottom=0)
        axes.xaxis.set_major_formatter(PLAIN)
        axes.yaxis.set_major_formatter(PLAIN)
        if len(self.series) > 1:
            axes.legend(fontsize="small")


@dataclasses.dataclass
class Spread:
    """The cumulative distribution of each contestant's samples, on a logarithmic axis."""

    title: str
    unit: str
    samples: Mapping[str, Sequence[float]]

    def draw(self, axes: Axes) -> None:
        for name, values in self.samples.items():
            ranked = [(v, 100 * (at + 1) / len(values)) for at, v in enumerate(sorted(values))]
            axes.step(*zip(*_thinned(ranked), strict=True), where="post", label=name)
        axes.set(xlabel=self.unit, ylabel="% at most that", xscale="log")
        axes.xaxis.set_major_formatter(PLAIN)
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.legend(fontsize="small")


Panel = Bars | Lines | Spread


def save(panels: Sequence[Panel], path: Path) -> None:
    columns = min(len(panels), PANELS_PER_ROW)
    rows = -(-len(panels) // columns)
    size = (PANEL_INCHES[0] * columns, PANEL_INCHES[1] * rows)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "dsec", "font.size": 9}):
        figure = Figure(figsize=size, layout="constrained")
        for number, panel in enumerate(panels, 1):
            axes = figure.add_subplot(rows, columns, number)
            axes.set_title(panel.title)
            axes.spines[["top", "right"]].set_visible(False)
            panel.draw(axes)
        figure.savefig(path, metadata={"Date": None, "Creator": None, "Type": None, "Format": None})
