"""A panel for each figure, and in it a line for each store."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure

from drills.soak.record import Sample
from drills.soak.series import series

COLUMNS = 3
COLOURS = {"sqlite": "#0072b2", "postgres": "#d55e00"}


def draw(path: Path, names: Sequence[str], stores: Mapping[str, list[Sample]]) -> None:
    """Every axis includes zero, so that noise does not look like growth."""
    lines = {name: {store: series(stores[store], name) for store in stores} for name in names}
    shown = [name for name in names if any(lines[name].values())]
    rows = max(1, -(-len(shown) // COLUMNS))
    figure = Figure(figsize=(3.2 * COLUMNS, 1.9 * rows + 0.3), layout="constrained")
    legend = {}
    for place, name in enumerate(shown, start=1):
        axes = figure.add_subplot(rows, COLUMNS, place)
        for store, points in lines[name].items():
            minutes, values = [at_s / 60 for at_s, _ in points], [value for _, value in points]
            [legend[store]] = axes.plot(minutes, values, color=COLOURS[store], linewidth=1)
        axes.set_ylim(0, 1.1 * max(1, axes.dataLim.ymax))
        axes.set_title(name, fontsize=10, loc="left")
        axes.tick_params(labelsize=8)
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("minutes", fontsize=9)
    figure.legend(legend.values(), legend, loc="outside upper right", ncols=2, frameon=False)
    figure.savefig(path, dpi=90)
