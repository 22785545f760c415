"""Drawing recall against speed."""

from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image

Curves = Mapping[str, Sequence[tuple[float, float]]]  # (recall, queries a second), by index


def plot_curves(panels: Mapping[str, Curves]) -> Image.Image:
    """Draw a panel for each data set. An index has one colour throughout."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    columns = min(len(panels), 2)
    rows = -(-len(panels) // columns)
    figure = Figure((5.5 * columns, 4 * rows), dpi=110, layout="constrained")
    names = list(dict.fromkeys(name for curves in panels.values() for name in curves))
    handles = {}
    for number, (title, curves) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(rows, columns, number)
        for name, points in curves.items():
            handles[name] = axes.plot(
                *zip(*sorted(points), strict=True), "o-", color=f"C{names.index(name)}", markersize=4
            )[0]
        axes.set_title(title, parse_math=False)
        axes.set(xlabel="recall", ylabel="queries a second", yscale="log")
        axes.grid(alpha=0.3, which="both")
    figure.legend(
        handles.values(), handles, loc="outside lower center", ncols=min(len(names), 5), frameon=False
    )
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return Image.fromarray(np.asarray(canvas.buffer_rgba()))
