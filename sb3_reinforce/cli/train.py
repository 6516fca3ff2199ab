"""``sb3-reinforce train``, in one process or under ``torchrun``."""

import io
import os
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch as th

from sb3_reinforce.distributed import DistributedREINFORCE, TorchRanks
from sb3_reinforce.files import remove_partial_files
from sb3_reinforce.memory import BatchLimitError
from sb3_reinforce.ranks import Ranks
from sb3_reinforce.reinforce import REINFORCE
from sb3_reinforce.runs.hardware import check_device, configure_threads
from sb3_reinforce.runs.parsing import parse_value, resolve_path
from sb3_reinforce.runs.planning import plan_run
from sb3_reinforce.runs.run_config import RunConfig
from sb3_reinforce.runs.run_directory import (
    MODEL_FILE,
    contains_run,
    get_default_directory,
    list_runs,
    lock_directory,
)
from sb3_reinforce.runs.target_score import StopAtTargetScore, get_final_step
from sb3_reinforce.runs.tasks import build_model, make_env
from sb3_reinforce.runs.training import (
    CheckpointSaver,
    catch_stop_signals,
    exit_after_signal,
    make_logger,
    write_report,
)


def run_command(
    task: str,
    out: Path | None,
    resume: bool,
    overrides: list[tuple[str, str]],
    seeds: list[int] | None,
    jobs: int | None,
    **options: Any,
) -> None:
    """
    Train one run of `task`, or one for each of `seeds`.

    :param options: The values of ``--steps`` and the like, each None if absent
    """
    settings, options = _merge_options(dict(overrides), options)
    out, device = out and out.expanduser(), options.pop("device", "auto")
    if out is None and resume and not (contains_run(out := get_default_directory(task)) or list_runs(out)):
        raise FileNotFoundError(
            f"There is no run of {task} under runs/ to resume: pass its directory as --out"
        )
    # Under torchrun this selects the rank's GPU, so it precedes the first use of the device.
    ranks = TorchRanks() if th.distributed.is_torchelastic_launched() and not seeds else Ranks()
    check_device(device)
    if seeds:
        from sb3_reinforce.cli.seeds import train_seeds  # it imports matplotlib, which is slow

        if "seed" in options or th.distributed.is_torchelastic_launched():
            raise ValueError("--seeds can be combined with neither --seed nor torchrun")
        train_seeds(task, out, resume, settings, options, device, seeds, jobs)
    elif jobs:
        raise ValueError(
            "--jobs is the number of --seeds that train in parallel: add --seeds, or omit --jobs"
        )
    else:
        _train_run(task, out, resume, settings, options, device, ranks)


def _merge_options(
    overrides: dict[str, str], options: dict[str, Any]
) -> tuple[dict[str, str], dict[str, Any]]:
    """Return the overrides and the options that are set, with ``seed`` and ``device`` as options."""
    options = {name: value for name, value in options.items() if value is not None}
    for name in overrides.keys() & {"seed", "device"}:
        value = parse_value(name, overrides.pop(name))
        if options.setdefault(name, value) != value:
            raise ValueError(f"--{name} {options[name]} and --set {name}={value} conflict: omit one")
    return {name: resolve_path(name, text, must_exist=True) for name, text in overrides.items()}, options


def _train_run(
    task: str,
    out: Path | None,
    resume: bool,
    overrides: dict[str, str],
    options: dict[str, Any],
    device: str,
    ranks: Ranks,
) -> None:
    restarted = any(ranks.gather(os.environ.get("TORCHELASTIC_RESTART_COUNT", "0") != "0"))
    if out is None and restarted:
        out = get_default_directory(task)
    with ExitStack() as stack:
        # The first rank plans for all, so that the others need no access to its files.
        plan: Any = None
        with ranks.propagate_errors():
            if ranks.is_first:
                directory = stack.enter_context(lock_directory(task, out))
                plan = directory, *plan_run(directory, task, overrides, options, resume, restarted)
        directory, config, checkpoint = ranks.gather(plan)[0]
        preset = config.get_preset(directory, with_settings=checkpoint is None)
        if ranks.is_first and preset.note:
            print(preset.note)

        algorithm = DistributedREINFORCE if isinstance(ranks, TorchRanks) else REINFORCE
        if checkpoint is None:
            thread_count = th.get_num_threads()
            th.set_num_threads(1)  # a seed's initial weights would otherwise depend on the core count
            model = build_model(preset, algorithm, device=device)
            th.set_num_threads(thread_count)
        else:
            file = io.BytesIO(checkpoint)
            file.name = str(directory / MODEL_FILE)  # for error messages
            model = algorithm.load(file, make_env(preset), device)
        configure_threads(model.policy)
        _train_model(model, config, directory)
        if ranks.is_first:
            write_report(model, config, preset, directory)


def _train_model(model: REINFORCE, config: RunConfig, directory: Path) -> None:
    """Train until the run's final step. After a signal, save and exit."""
    is_first = model.ranks.is_first
    with catch_stop_signals() as signals:
        saver = CheckpointSaver(directory / MODEL_FILE if is_first else None, signals)
        if is_first:
            remove_partial_files(directory)
            model.set_logger(make_logger(model, directory))
            config.write(directory)
            print(f"Training {config.task} in {directory}, from step {model.num_timesteps:,}", flush=True)
        while (remaining_steps := get_final_step(model, config) - model.num_timesteps) > 0:
            target = StopAtTargetScore(config.target_score)
            try:
                model.learn(remaining_steps, [saver, target], reset_num_timesteps=False, progress_bar=True)
            except (ValueError, BatchLimitError):
                saver.save_checkpoint()  # a rejected batch leaves the model unchanged
                raise
            if any(model.ranks.gather(bool(signals))) or not target.has_stopped:
                break
            if is_first:
                print(
                    f"Reached the target score of {config.target_score:g}. The learning rate now decays "
                    f"until step {get_final_step(model, config):,}",
                    flush=True,
                )
    # A rank also stops early when another rank has received the signal.
    if signals or model.num_timesteps < get_final_step(model, config):
        message = f"Saved at step {model.num_timesteps:,}" if is_first else None
        exit_after_signal(signals, message, config.task, directory)
