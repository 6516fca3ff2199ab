"""Comparison of groups of runs: mean learning curves with confidence bands, and a table of final scores."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sb3_reinforce.runs.intervals import compute_mean_and_margin
from sb3_reinforce.runs.plots import plot_learning_curves
from sb3_reinforce.runs.progress import read_curves
from sb3_reinforce.runs.run_config import RunConfig, check_seed_group
from sb3_reinforce.runs.run_directory import CONFIG_FILE, RESULT_FILE, get_run_directory, list_runs

COLUMNS = "Runs", "Seeds", "Steps", "Mean score", "95% interval", "Each seed", "Seconds"
TRUNCATION_FOOTNOTE = (
    "\n\n\\* Includes evaluation episodes that timed out, and count with their rewards up to the timeout. "
    f"See `cut_episodes` in {RESULT_FILE}."
)


def compare_runs(directories: Sequence[Path], image_path: Path) -> str:
    """
    Plot the learning curves to `image_path`, and return the table of final scores in Markdown.

    :param directories: Each is a run, or contains one run for each seed
    """
    groups = {str(directory): _read_seed_group(directory) for directory in directories}
    results = {name: list(filter(None, map(read_final_result, group))) for name, group in groups.items()}
    curves = {name: list(filter(None, map(read_curves, group))) for name, group in groups.items()}
    tasks = dict.fromkeys(config.task for group in groups.values() for config in group.values())
    plot_learning_curves(curves, ", ".join(tasks), image_path)
    rows = [_format_row(name, len(groups[name]), results[name]) for name in groups]
    table = "\n".join(
        "| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |"
        for row in (COLUMNS, ["---"] * len(COLUMNS), *rows)
    )
    is_truncated = any(result["is_truncated"] for group in results.values() for result in group)
    return table + TRUNCATION_FOOTNOTE if is_truncated else table


def read_final_result(directory: Path) -> dict[str, Any] | None:
    """Return the run's result, or None if it has none for its current ``steps`` and ``greedy``."""
    if not (path := directory / RESULT_FILE).exists():
        return None
    config = RunConfig.read(directory)
    try:
        data = json.loads(path.read_bytes())
        result = {key: float(data[key]) for key in ("steps", "seconds", "mean_reward")} | {
            "is_truncated": bool(data.get("cut_episodes"))
        }
        is_complete = result["steps"] >= config.steps or config.target_score is not None
        return result if is_complete and data["greedy"] == config.greedy else None
    except (ValueError, TypeError, KeyError) as error:
        raise ValueError(f"{path} is not as `train` wrote it: {error!r}") from None


def _read_seed_group(path: Path) -> dict[Path, RunConfig]:
    if not (configs := {run: RunConfig.read(run) for run in list_runs(get_run_directory(path))}):
        raise FileNotFoundError(
            f"There is no run in {path}: neither it nor a subdirectory has a {CONFIG_FILE}"
        )
    check_seed_group(configs, "pass them as separate directories")
    return configs


def _format_row(name: str, run_count: int, results: list[dict[str, Any]]) -> list[str]:
    seed_count = str(run_count) if len(results) == run_count else f"{len(results)} of {run_count} finished"
    if not results:
        return [name, seed_count, *[""] * (len(COLUMNS) - 2)]
    steps, seconds, scores, truncated = (
        [result[key] for result in results] for key in ("steps", "seconds", "mean_reward", "is_truncated")
    )
    mean, margin = compute_mean_and_margin(scores)
    return [
        name,
        seed_count,
        f"{np.mean(steps):,.0f}",
        _format_score(mean, any(truncated)),
        f"{_format_score(mean - margin)} to {_format_score(mean + margin)}" if len(scores) > 1 else "",
        "; ".join(map(_format_score, scores, truncated)),
        f"{np.mean(seconds):.1f}",
    ]


def _format_score(score: float, is_truncated: bool = False) -> str:
    return (f"{score:,.0f}" if abs(score) >= 1000 else f"{score:.4g}") + (r"\*" if is_truncated else "")
