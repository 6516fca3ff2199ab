"""The chapter's figures. Each is a set of independent jobs, and a function that plots their results."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from sb3_reinforce.book import experiments
from sb3_reinforce.book.corridor import compute_exact_variance, compute_start_value
from sb3_reinforce.book.exact import exact_gradient
from sb3_reinforce.runs.intervals import compute_mean_and_margin
from sb3_reinforce.runs.plots import COLORS, create_figure, plot_mean_with_band, save_figure
from sb3_reinforce.runs.run_directory import write_csv

EPISODES = 1000
SMOOTHING_WINDOW = 10  # episodes for each point of a plotted curve; the CSV has every episode
OPTIMAL_P_RIGHT = 2 - 2**0.5

SIMULATED_P_RIGHT = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
CURVES: dict[str, tuple[str, dict[str, Any]]] = {
    **{
        f"alpha=2^{power}": (
            rf"$\alpha = 2^{{{power}}}$",
            {"learning_rate": 2.0**power, "use_baseline": False},
        )
        for power in (-12, -13, -14, -9)
    },
    "alpha=2^-9 with baseline": (r"with baseline, $\alpha = 2^{-9}$", {}),
}
ESTIMATOR_P_RIGHT = 0.3
ESTIMATOR_EPISODES = 20_000  # in each job
ESTIMATORS: dict[str, dict[str, Any]] = {
    "trajectory": {"estimator": "trajectory", "use_baseline": False},
    "trajectory with baseline": {"estimator": "trajectory"},
    "reward_to_go": {"use_baseline": False},
    "reward_to_go with baseline": {},
    "all_actions": {"estimator": "all_actions"},
}

Results = dict[Any, np.ndarray]
"""For each point, curve or estimator, an array with one row for each job's result."""


def plan_jobs(runs: int, seed: int) -> dict[Any, list[Callable[[], np.ndarray]]]:
    """Return the jobs of each point, curve and estimator, by its key in `Results`. `runs` scales them all."""
    seeds = iter(np.random.default_rng(seed).choice(2**31, 20 * runs + 20, replace=False).tolist())
    return {
        **{
            name: [
                partial(
                    experiments.measure_estimator,
                    next(seeds),
                    ESTIMATOR_P_RIGHT,
                    ESTIMATOR_EPISODES,
                    **settings,
                )
                for _ in range(max(2, runs // 5))
            ]
            for name, settings in ESTIMATORS.items()
        },
        **{
            name: [
                partial(experiments.run_learning_trial, next(seeds), EPISODES, **settings)
                for _ in range(runs)
            ]
            for name, (_, settings) in CURVES.items()
        },
        **{p: [partial(experiments.simulate_returns, next(seeds), p, 50 * runs)] for p in SIMULATED_P_RIGHT},
    }


def write_figures(results: Results, directory: Path) -> list[Path]:
    """Write each figure to `directory` as a PNG with a CSV of its data, and return the PNGs' paths."""
    names = list(CURVES)
    figures = {
        "example_13_1": _plot_example(results),
        "figure_13_1": _plot_curves(results, "Figure 13.1: REINFORCE on the Short Corridor", names[:3]),
        "figure_13_2": _plot_curves(
            results, "Figure 13.2: a baseline makes a large step safe", [names[1], *names[3:]], medians=True
        ),
        "estimators": _plot_estimators(results),
    }
    for name, (figure, columns) in figures.items():
        save_figure(figure, directory / f"{name}.png")
        rows = (dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True))
        write_csv(directory / f"{name}.csv", columns, rows)
    return [directory / f"{name}.png" for name in figures]


def _plot_example(results: Results) -> tuple[Figure, dict[str, Any]]:
    means, margins = zip(
        *(compute_mean_and_margin(results[p].ravel()) for p in SIMULATED_P_RIGHT), strict=True
    )
    figure, axes = create_figure()
    p_grid = np.linspace(0.02, 0.99, 400)
    axes.plot(p_grid, compute_start_value(p_grid), label=r"closed form, $2(p-2)\,/\,p(1-p)$")
    episodes = results[SIMULATED_P_RIGHT[0]].size
    axes.errorbar(
        SIMULATED_P_RIGHT, means, margins, fmt="o", ms=4, label=f"mean of {episodes:,} episodes, 95% interval"
    )
    annotations = {
        0.05: ("ε-greedy left", 14, -4),
        0.95: ("ε-greedy right", -14, -12),
        OPTIMAL_P_RIGHT: ("optimum", 0, 14),
    }
    for p, (name, *offset) in annotations.items():
        axes.plot(p, compute_start_value(p), "o", ms=12, mfc="none", mec="black")
        text = f"{name}: p = {p:.3g}, v = {compute_start_value(p):.4g}".replace("= -", "= −")
        alignment = "center" if not offset[0] else "left" if offset[0] > 0 else "right"
        axes.annotate(
            text, (p, compute_start_value(p)), offset, textcoords="offset points", ha=alignment, size=11
        )
    axes.set(
        xlim=(0, 1), ylim=(-100, 0), xlabel="p, the probability of going right", ylabel="Value of the start"
    )
    axes.set_title("Example 13.1: the best policy is random", size=14)
    axes.legend(loc="center", bbox_to_anchor=(0.56, 0.36), frameon=False, fontsize=11)
    exact = compute_start_value(np.array(SIMULATED_P_RIGHT))
    return figure, {"p_right": SIMULATED_P_RIGHT, "exact": exact, "simulated": means, "margin_95": margins}


def _plot_curves(
    results: Results, title: str, names: list[str], medians: bool = False
) -> tuple[Figure, dict[str, Any]]:
    figure, axes = create_figure()
    episodes = np.arange(1, EPISODES + 1)
    columns: dict[str, Any] = {"episode": episodes}
    for name in names:
        color, blocks = COLORS[list(CURVES).index(name)], episodes.reshape(-1, SMOOTHING_WINDOW).mean(axis=1)
        smoothed = results[name].reshape(-1, len(blocks), SMOOTHING_WINDOW).mean(axis=2)
        plot_mean_with_band(axes, blocks, smoothed, color, lw=2, label=CURVES[name][0])
        if medians:
            axes.plot(blocks, np.median(smoothed, axis=0), color=color, lw=1.5, ls=":")
        mean, margin = compute_mean_and_margin(results[name])
        median = np.median(results[name], axis=0)
        columns |= {f"{name} mean": mean, f"{name} margin_95": margin, f"{name} median": median}
    if medians:
        axes.plot([], color="grey", lw=1.5, ls=":", label="the median run")
    axes.axhline(
        compute_start_value(OPTIMAL_P_RIGHT), color="black", ls="--", lw=1, label=r"the optimum, $-11.66$"
    )
    label = f"Return (mean of {len(results[names[0]])} runs, 95% band)"
    axes.set(
        xlim=(0, EPISODES),
        ylim=(-95, -5),
        xlabel=f"Episode (drawn in blocks of {SMOOTHING_WINDOW})",
        ylabel=label,
    )
    axes.set_title(title, size=14)
    axes.legend(loc="lower right", frameon=False, fontsize=12)
    return figure, columns


def _plot_estimators(results: Results) -> tuple[Figure, dict[str, Any]]:
    exact = exact_gradient("ShortCorridor-v0", [1 - ESTIMATOR_P_RIGHT, ESTIMATOR_P_RIGHT])[1]
    exact_variances = [
        compute_exact_variance(ESTIMATOR_P_RIGHT, **settings) for settings in ESTIMATORS.values()
    ]
    # The intervals are over jobs, since all estimates of a job share the error of its q̂. The level is 99%,
    # since one of ten 95% intervals would often miss.
    job_results = np.stack([results[name] for name in ESTIMATORS], axis=2)
    (means, variances), (margins, variance_margins) = compute_mean_and_margin(job_results, level=0.99)
    figure, (left, right) = create_figure(column_count=2, size=(10, 4))
    rows = -np.arange(len(ESTIMATORS))
    left.axvline(exact, color="black", ls="--", lw=1)
    left.errorbar(means, rows, xerr=margins, fmt="o", capsize=4)
    left.set_yticks(rows, [name.replace(" with", "\nwith") for name in ESTIMATORS])
    left.set_xlabel(f"Mean of {len(job_results) * ESTIMATOR_EPISODES:,} episodes, 99% interval")
    left.annotate(
        f"exact: {exact:.2f}", (exact, 0.5), (0, 3), textcoords="offset points", ha="center", size=11
    )
    bars = right.barh(rows, exact_variances, height=0.6, alpha=0.35, label="exact")
    right.bar_label(bars, fmt="{:,.0f}", padding=24, size=11)
    right.errorbar(variances, rows, xerr=variance_margins, fmt="o", capsize=4, label="measured, 99% interval")
    right.set(xlim=(0, 1.3 * max(exact_variances)), yticks=[], xlabel="Variance of one episode's estimate")
    right.legend(loc="lower right", frameon=False, fontsize=11)
    for axes in (left, right):
        axes.set_ylim(rows[-1] - 0.5, 0.5)
    figure.suptitle(
        f"The estimators at p = {ESTIMATOR_P_RIGHT}: one gradient, with more or less noise", size=14
    )
    return figure, {
        "estimator": list(ESTIMATORS),
        "exact": [exact] * len(means),
        "mean": means,
        "bias": means - exact,
        "margin_99": margins,
        "exact_variance": exact_variances,
        "variance": variances,
        "variance_margin_99": variance_margins,
    }
