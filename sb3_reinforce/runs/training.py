"""Training of a run's model so that it can be stopped at any time, and the report of its result."""

import inspect
import shlex
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

import torch.distributed as dist
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import HumanOutputFormat, KVWriter, Logger, TensorBoardOutputFormat

from sb3_reinforce.presets import Preset
from sb3_reinforce.reinforce import REINFORCE
from sb3_reinforce.runs import evaluation
from sb3_reinforce.runs.progress import ProgressWriter, read_curves
from sb3_reinforce.runs.recording import record_gif
from sb3_reinforce.runs.run_config import RunConfig
from sb3_reinforce.runs.run_directory import CURVE_FILE, GIF_FILE, PROGRESS_FILE, RESULT_FILE, write_json
from sb3_reinforce.seeds import derive_seed

CHECKPOINT_SECONDS = 10
REPORTED_SETTINGS = [
    name
    for name in inspect.signature(REINFORCE).parameters
    if name not in ("policy", "env", "device", "stats_window_size", "_init_setup_model", "unknown")
]


def make_logger(model: REINFORCE, directory: Path) -> Logger:
    """Return a logger that continues the run's ``progress.csv`` at the model's step."""
    writers: list[KVWriter] = [ProgressWriter(directory / PROGRESS_FILE, model.num_timesteps)]
    if model.verbose:
        writers.append(HumanOutputFormat(sys.stdout))
    if model.tensorboard_log:
        writers.append(TensorBoardOutputFormat(model.tensorboard_log))
    return Logger(str(directory), writers)


@contextmanager
def catch_stop_signals() -> Iterator[list[int]]:
    """Yield a list that collects each SIGINT and SIGTERM, so that the caller can shut down cleanly."""
    received: list[int] = []

    def handle_signal(number: int, frame: Any) -> None:
        # A second Ctrl-C interrupts an env that hangs. Under torchrun, a single one is delivered twice.
        if number == signal.SIGINT and number in received and not dist.is_torchelastic_launched():
            raise KeyboardInterrupt
        received.append(number)

    handlers = {number: signal.signal(number, handle_signal) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield received
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def exit_after_signal(
    signals: list[int], message: str | None, task: str, directory: Path, *options: str
) -> NoReturn:
    """
    Exit with the status of the first of `signals`, or of SIGTERM if only another rank has received one.

    :param message: Unless None, it is printed with the command that resumes `directory` with `options`
    """
    if message is not None:
        command = shlex.join(["sb3-reinforce", "train", task, "--out", str(directory), *options, "--resume"])
        print(f"{message}. To resume: {command}", file=sys.stderr)
    sys.exit(128 + (signals[0] if signals else signal.SIGTERM))


class CheckpointSaver(BaseCallback):
    """
    Saves the model periodically and at the end of training.

    :param path: The model file, or None on a rank that doesn't save
    :param signals: The list from `catch_stop_signals`. Training stops once it has an entry
    """

    handles_inactive_envs = True
    model: REINFORCE

    def __init__(self, path: Path | None, signals: list[int]) -> None:
        super().__init__()
        self.path, self.signals, self._last_save_time = path, signals, time.monotonic()
        self._counters_before_batch: tuple[int, int] | None = None

    def _on_training_start(self) -> None:
        self.model.decay_start = 0  # a resumed or extended run has the learning rates of an unbroken one

    def _on_rollout_start(self) -> None:
        self._counters_before_batch = self.model.n_updates, self.model.num_timesteps
        if time.monotonic() - self._last_save_time > CHECKPOINT_SECONDS:
            self.save_checkpoint()

    def _on_step(self) -> bool:
        return not self.signals

    def _on_training_end(self) -> None:
        self.save_checkpoint()

    def save_checkpoint(self) -> None:
        """Save the model, unless no batch has started yet."""
        if self._counters_before_batch is None:
            return
        n_updates, num_timesteps = self._counters_before_batch
        if self.model.n_updates == n_updates:
            # A discarded batch doesn't count towards the run's steps.
            self.model.num_timesteps = num_timesteps
        now = time.monotonic()
        # An attribute of the model is saved with it, so the time accumulates over resumed runs.
        vars(self.model)["training_seconds"] = _get_training_seconds(self.model) + now - self._last_save_time
        self._last_save_time = now
        if self.path:
            self.model.save(self.path)


def _get_training_seconds(model: object) -> float:
    return getattr(model, "training_seconds", 0.0)


def write_report(model: REINFORCE, config: RunConfig, preset: Preset, directory: Path) -> None:
    """Evaluate `model`, and write the run's result, learning curve and GIF to `directory`."""
    from sb3_reinforce.runs.plots import plot_learning_curves  # matplotlib is slow to import

    seed = derive_seed(config.seed, evaluation.EVAL_SEED_KEY)
    print(f"Trained for {model.num_timesteps:,} steps in {_get_training_seconds(model):.1f} s", flush=True)
    result = {
        "task": config.task,
        "steps": model.num_timesteps,
        "seconds": round(_get_training_seconds(model), 2),
        **evaluation.evaluate_model(model, preset, evaluation.EVAL_EPISODES, seed),
        "settings": {
            "env_id": preset.env_id,
            "env_kwargs": preset.env_kwargs,
            "n_envs": model.n_envs,
            "policy": model.policy_class,
            "device": str(model.device),
            **{name: getattr(model, name) for name in REPORTED_SETTINGS},
        },
    }
    write_json(directory / RESULT_FILE, result)
    print(evaluation.format_result(result), flush=True)
    curves = read_curves(directory)
    plot_learning_curves(
        {"": [curves] if curves else []}, f"REINFORCE on {config.task}", directory / CURVE_FILE
    )
    record_gif(model, preset, seed, directory / GIF_FILE)
