"""Reading and writing of a run's log, ``progress.csv``."""

import csv
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3.common.logger import KVWriter

from sb3_reinforce.files import add_path_to_errors
from sb3_reinforce.runs.run_directory import PROGRESS_FILE, write_csv

STEPS_COLUMN = "time/total_timesteps"
SCORE_LABELS = {
    "rollout/game_score_mean": "Game score (mean of the last 20)",
    "rollout/ep_rew_mean": "Return (mean of the latest episodes)",
}


def read_rows(path: Path) -> list[dict[str, str]]:
    """Return the complete rows of the log at `path`. A full disk may have truncated the last one."""
    text = path.read_text(encoding="utf-8-sig", errors="replace") if path.exists() else ""
    lines = csv.reader(text.splitlines(), skipinitialspace=True)
    header, *table = [[cell.strip() for cell in line] for line in lines if "".join(line).strip()] or [
        [STEPS_COLUMN]
    ]
    if table and len(table[-1]) < len(header):
        table.pop()
    try:
        if STEPS_COLUMN not in header:
            raise KeyError(STEPS_COLUMN)
        rows = [dict(zip(header, cells, strict=True)) for cells in table]
        for row in rows:
            for key in (STEPS_COLUMN, *filter(row.get, SCORE_LABELS)):
                float(row[key])
    except (KeyError, ValueError) as error:
        raise ValueError(
            f"{path} has been modified since it was written ({error!r}): restore it, or remove it"
        ) from None
    return rows


def read_curves(directory: Path) -> dict[str, np.ndarray]:
    """Return ``[steps, scores]`` for each of `SCORE_LABELS` that the run has logged, by its label."""
    rows = read_rows(directory / PROGRESS_FILE)
    points = {
        label: [(row[STEPS_COLUMN], row[key]) for row in rows if row.get(key)]
        for key, label in SCORE_LABELS.items()
    }
    return {label: np.array(pairs, float).T for label, pairs in points.items() if pairs}


class ProgressWriter(KVWriter):
    """A CSV writer that, unlike SB3's, resumes at `start_step` and rewrites its file only atomically."""

    def __init__(self, path: Path, start_step: int) -> None:
        self.path = path
        rows = [row for row in read_rows(path) if float(row[STEPS_COLUMN]) <= start_step]
        self.columns = list(rows[0]) if rows else [STEPS_COLUMN]
        write_csv(path, self.columns, rows)

    def write(self, key_values: dict[str, Any], key_excluded: dict[str, Any], step: int = 0) -> None:
        row = {**key_values, STEPS_COLUMN: step}
        if new_columns := sorted(row.keys() - self.columns):
            self.columns += new_columns
            write_csv(self.path, self.columns, read_rows(self.path))
        with add_path_to_errors(self.path), self.path.open("a", encoding="utf-8", newline="") as file:
            csv.DictWriter(file, self.columns).writerow(row)

    def close(self) -> None:
        """Do nothing, since the file is open only during `write`."""
