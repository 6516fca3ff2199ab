"""``sb3-reinforce train --seeds``: one run for each seed, each in a subprocess."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import track

from sb3_reinforce.runs.comparison import compare_runs, read_final_result
from sb3_reinforce.runs.planning import plan_seed_runs
from sb3_reinforce.runs.run_directory import CURVE_FILE, list_runs, lock_directory
from sb3_reinforce.runs.tasks import build_model
from sb3_reinforce.runs.training import catch_stop_signals, exit_after_signal


def train_seeds(
    task: str,
    out: Path | None,
    resume: bool,
    overrides: dict[str, str],
    options: dict[str, Any],
    device: str,
    seeds: list[int],
    jobs: int | None,
) -> None:
    """Train the unfinished runs of `seeds`, `jobs` at a time, and print the comparison of all runs."""
    with lock_directory(task, out) as directory:
        configs = plan_seed_runs(directory, task, overrides, options, resume, seeds)
        if not (existing := list_runs(directory)):
            # An invalid setting is reported once, and before any file is written.
            preset = next(iter(configs.values())).get_preset(directory, with_settings=True)
            build_model(preset, device=device).get_env().close()  # type: ignore[union-attr]
            if preset.note:
                print(preset.note)
        # Every config is written first, so that `--resume` needs no settings.
        for run, config in configs.items():
            with lock_directory(task, run):
                config.write(run, source_run=next(iter(existing), None))
        print(f"Training {task} in {directory}, with the seeds {' '.join(map(str, seeds))}", flush=True)
        unfinished = [run for run in configs if not read_final_result(run)]
        if signals := _train_in_parallel(task, unfinished, jobs, device):
            exit_after_signal(signals, "Saved", task, directory, "--seeds", *map(str, seeds))
        print(compare_runs([directory], directory / CURVE_FILE))


def _train_in_parallel(task: str, runs: list[Path], jobs: int | None, device: str) -> list[int]:
    """Train `runs`, and return the signals that stopped them. A failed run doesn't stop the others."""
    core_count = os.cpu_count() or 1
    worker_count = max(1, min(jobs or core_count, len(runs)))
    environment = {"OMP_NUM_THREADS": str(max(1, core_count // worker_count)), **os.environ}

    def train_run(run: Path) -> str:
        """Train `run` in a subprocess, and return its error output if it fails or is stopped."""
        if signals:
            return ""
        arguments = ["-m", "sb3_reinforce", "train", task, f"--out={run}", "--resume", f"--device={device}"]
        process = subprocess.Popen(
            [sys.executable, *arguments],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            errors="replace",
            env=environment,
        )
        while not signals:
            with suppress(subprocess.TimeoutExpired):
                output = process.communicate(timeout=0.05)[1]
                return (
                    f"{run} exited with status {process.returncode}:\n{output[-2000:]}"
                    if process.returncode
                    else ""
                )
        process.terminate()  # the subprocess saves its model on SIGTERM
        return process.communicate()[1]

    with catch_stop_signals() as signals, ThreadPoolExecutor(worker_count) as pool:
        messages = track(
            pool.map(train_run, runs), "Seeds", len(runs), console=Console(stderr=True), transient=True
        )
        errors = list(filter(None, messages))
    if errors and not signals:
        raise ChildProcessError("\n".join(errors).strip())
    return signals
