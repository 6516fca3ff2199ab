"""``sb3-reinforce figures``."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from rich.progress import track

from sb3_reinforce.book.figures import plan_jobs, write_figures
from sb3_reinforce.runs.hardware import use_one_thread


def run_command(runs: int, seed: int, out: Path) -> None:
    """Run the chapter's experiments on all cores, and write the figures to the directory `out`."""
    (out := out.expanduser()).mkdir(parents=True, exist_ok=True)  # fails before the experiments, if at all
    pool = ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn"), initializer=use_one_thread)
    try:
        futures = {key: list(map(pool.submit, jobs)) for key, jobs in plan_jobs(runs, seed).items()}
        for future in track(
            [future for group in futures.values() for future in group], "Running the experiments"
        ):
            future.result()
    finally:
        pool.shutdown(cancel_futures=True)
    results = {key: np.array([future.result() for future in group]) for key, group in futures.items()}
    for path in write_figures(results, out):
        print(f"Wrote {path} and {path.with_suffix('.csv').name}")
