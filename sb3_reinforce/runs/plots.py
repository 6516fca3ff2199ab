"""The shared plot style, and learning curves. It needs no display, and changes no ``rcParams``."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from sb3_reinforce.files import open_atomically
from sb3_reinforce.runs.intervals import compute_mean_and_margin

COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00")  # safe for colour-blind readers
LINE_STYLES = [{"color": color, "ls": dashes} for dashes in ("-", "--", ":", "-.") for color in COLORS]


def create_figure(column_count: int = 1, size: tuple[float, float] = (7.5, 4.5)) -> tuple[Figure, Any]:
    """Return a figure in the shared style, and its axes as ``subplots`` returns them."""
    figure = Figure(figsize=size, layout="constrained")
    all_axes = figure.subplots(1, column_count)
    for axes in np.atleast_1d(all_axes):
        axes.set_prop_cycle(color=COLORS)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
        axes.set_axisbelow(True)
        axes.tick_params(labelsize=11)
        axes.xaxis.label.set_size(12)
        axes.yaxis.label.set_size(12)
    return figure, all_axes


def save_figure(figure: Figure, path: Path) -> None:
    """Write `figure` atomically, in the format of the suffix of `path`."""
    with open_atomically(path) as file:
        figure.savefig(file, format=path.suffix[1:] or "png", dpi=150)


def plot_mean_with_band(axes: Any, x: np.ndarray, samples: Any, color: str, **line_style: Any) -> None:
    """Plot the mean of the rows of `samples` against `x`, with its 95% confidence band."""
    mean, margin = compute_mean_and_margin(samples)
    axes.plot(x, mean, color=color, **line_style)
    axes.fill_between(x, mean - margin, mean + margin, color=color, alpha=0.2, lw=0)


def plot_learning_curves(groups: dict[str, list[dict[str, np.ndarray]]], title: str, path: Path) -> None:
    """
    Plot the mean learning curve of each group to `path`.

    :param groups: By the name in the legend, the result of `read_curves` for each run that has a curve
    """
    all_runs = [run for runs in groups.values() for run in runs]
    label = next(
        (label for run in all_runs for label in run if all(label in other for other in all_runs)), ""
    )
    figure, axes = create_figure()
    axes.set(xlabel="Steps", ylabel=label)
    axes.set_title(title, parse_math=False)
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.locator_params(axis="x", nbins=6)
    for index, runs in enumerate(filter(None, groups.values())):
        curves = [run[label] for run in runs]
        # Only where every seed has a score: a mean over a changing set of seeds would jump.
        start, end = max(steps[0] for steps, _ in curves), min(steps[-1] for steps, _ in curves)
        grid = np.unique(np.concatenate([steps for steps, _ in curves]).clip(start, end))
        scores = [np.interp(grid, *curve) for curve in curves]
        style = LINE_STYLES[index % len(LINE_STYLES)]
        plot_mean_with_band(axes, grid, scores, marker="o" if len(grid) == 1 else "", **style)
    names = [
        name + f" ({len(runs)} seeds, 95% band)" * (len(runs) > 1) for name, runs in groups.items() if runs
    ]
    if any(names):
        legend = axes.legend(axes.lines, ["-"] * len(names), frameon=False)
        for text, name in zip(legend.get_texts(), names, strict=True):
            text.set(text=name, parse_math=False)  # in a label, `_` would hide it and `$` start a formula
    save_figure(figure, path)
