"""The decision whether a run starts or resumes, and with which config. Nothing here writes a file."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from sb3_reinforce.runs.progress import STEPS_COLUMN, read_rows
from sb3_reinforce.runs.run_config import RunConfig, check_seed_group
from sb3_reinforce.runs.run_directory import CONFIG_FILE, MODEL_FILE, PROGRESS_FILE, contains_run, list_runs


def plan_run(
    directory: Path,
    task: str,
    overrides: dict[str, str],
    options: dict[str, Any],
    resume: bool,
    restarted: bool,
) -> tuple[RunConfig, bytes | None]:
    """
    Return the config of the single run in `directory`, and the content of its model file if it has one.

    :param restarted: Whether torchrun has restarted this process
    """
    if any(directory.glob(f"seed-*/{CONFIG_FILE}")):
        raise FileExistsError(f"{directory} contains the runs of several seeds: add --seeds, or change --out")
    # `--out DIR --resume` also starts the run, so that a job can be repeated until it is done.
    if not contains_run(directory):
        return RunConfig.create(task, overrides, options), None
    # A restarted process resumes its own run, but must not take over another one.
    is_own_run = (
        restarted
        and (directory / CONFIG_FILE).exists()
        and RunConfig.read(directory) == RunConfig.create(task, overrides, options)
    )
    config = _get_resumed_config(directory, task, overrides, options, resume or is_own_run)
    model_path = directory / MODEL_FILE
    return config, model_path.read_bytes() if model_path.exists() else None


def plan_seed_runs(
    directory: Path,
    task: str,
    overrides: dict[str, str],
    options: dict[str, Any],
    resume: bool,
    seeds: list[int],
) -> dict[Path, RunConfig]:
    """Return the config of each seed's run by its directory. New seeds take that of the existing runs."""
    if (existing := list_runs(directory)) == [directory]:
        raise FileExistsError(f"{directory} contains a single run: omit --seeds, or change --out")
    saved = {run: RunConfig.read(run) for run in existing}
    resumed = {run: _get_resumed_config(run, task, overrides, options, resume) for run in existing}
    template = resumed[existing[0]] if existing else RunConfig.create(task, overrides, options)
    planned = {
        directory / f"seed-{seed}": resumed.get(
            directory / f"seed-{seed}", template.apply_options({"seed": seed})
        )
        for seed in seeds
    }
    # The final comparison covers every run in the directory, whether or not `seeds` lists it.
    check_seed_group(saved | planned, "list every seed in --seeds with the same options, or change --out")
    for run in existing:
        trained_steps = max(
            (int(float(row[STEPS_COLUMN])) for row in read_rows(run / PROGRESS_FILE)), default=0
        )
        if template.steps < min(saved[run].steps, trained_steps):
            raise ValueError(
                f"{run} has already trained for {trained_steps:,} steps, more than --steps {template.steps}: "
                "raise --steps, or change --out"
            )
    return planned


def _get_resumed_config(
    directory: Path, task: str, overrides: dict[str, str], options: dict[str, Any], resume: bool
) -> RunConfig:
    """Return the config of the run in `directory` with `options` applied, if the command may resume it."""
    if not resume:
        raise FileExistsError(f"{directory} contains a run: add --resume to continue it, or change --out")
    saved = RunConfig.read(directory)
    config = replace(saved.apply_options(options), task=task)
    differences = [f"{name}={text}" for name, text in overrides.items() if not saved.has_override(name, text)]
    differences += [
        f"the {name} {getattr(config, name)}"
        for name in ("task", "seed", *options.keys() & {"target_score"})
        if getattr(config, name) != getattr(saved, name)
    ]
    if differences:
        raise ValueError(
            f"The run in {directory} wasn't started with {differences[0]}: see its {CONFIG_FILE}. "
            "With --resume only --steps, --greedy and --device can change"
        )
    return config
