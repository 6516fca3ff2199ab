"""Interleaved timing, and tables in Markdown."""

import copy
import gc
import math
import time
from statistics import median

from stable_baselines3.common.callbacks import BaseCallback

from sb3_reinforce import REINFORCE

ROUNDS = 5


class TrainedStepCounter(BaseCallback):
    """Counts the steps that reach an update, which excludes those that REINFORCE discards."""

    handles_inactive_envs = True
    count = 0

    def _on_step(self):
        return True

    def _on_rollout_end(self):
        batch = self.model.rollout_buffer
        self.count += batch.size() if isinstance(self.model, REINFORCE) else batch.buffer_size * batch.n_envs


class CpuTimeLimit(BaseCallback):
    """
    Stops a run after `max_seconds` of CPU time, and records its `elapsed_seconds`.

    :param keep_snapshots: Copy the weights to `snapshots` whenever the elapsed time has grown by a quarter
    """

    handles_inactive_envs = True

    def __init__(self, max_seconds=math.inf, keep_snapshots=False):
        super().__init__()
        self.max_seconds, self.keep_snapshots, self.snapshots = max_seconds, keep_snapshots, {}

    def _on_training_start(self):
        self.start_time = time.process_time()

    def _on_rollout_start(self):
        seconds = time.process_time() - self.start_time
        if self.keep_snapshots and seconds > 1.25 * max(self.snapshots, default=0.5):
            self.snapshots[seconds] = copy.deepcopy(self.model.policy.state_dict())

    def _on_step(self):
        # Reading the CPU time is a system call, which would slow down the fastest envs.
        return self.n_calls % 16 > 0 or time.process_time() - self.start_time < self.max_seconds

    def _on_training_end(self):
        self.elapsed_seconds = time.process_time() - self.start_time


def measure_seconds(function):
    """Return the wall-clock seconds of one call of `function`."""
    gc.collect()
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def measure_learning_speed(model, seconds):
    """Return the steps per CPU-second of `model` over `seconds` of training."""
    time_limit = CpuTimeLimit(seconds)
    return model.learn(10**9, time_limit).num_timesteps / time_limit.elapsed_seconds


def make_learn_measurement(model, steps, callbacks=(), **learn_kwargs):
    """Return a function that learns for `steps` more steps and returns the trained steps per second."""

    def measure():
        counter = TrainedStepCounter()
        elapsed = measure_seconds(
            lambda: model.learn(steps, [counter, *callbacks] if callbacks else counter, **learn_kwargs)
        )
        return counter.count / elapsed

    return measure


def run_interleaved(*measurements, rounds=ROUNDS, warm_up=True):
    """Return each measurement's results. They alternate, so that a change in system load affects all."""
    results = [[measure() for measure in measurements] for _ in range(rounds + warm_up)]
    return list(zip(*results[warm_up:], strict=True))


def format_median_range(samples):
    """Return the median of `samples` as text, with the minimum and the maximum."""
    middle = median(samples)
    spec = ",.0f" if abs(middle) >= 100 else ".3g"
    return f"{middle:{spec}} ({min(samples):{spec}}–{max(samples):{spec}})"


def format_ratio(numerators, denominators):
    """Return the ratio of the two medians as text."""
    return f"{median(numerators) / median(denominators):.2f}×"


def print_header(*columns):
    """Print the header of a Markdown table."""
    print_row(*columns)
    print("|" + "---|" * len(columns))


def print_row(*cells):
    """Print a row of a Markdown table."""
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_comparison(label, ours, peer, **options):
    """Run the measurements `ours` and `peer`, and print a row with both results and their ratio."""
    ours, peer = run_interleaved(ours, peer, **options)
    print_row(label, format_median_range(ours), format_median_range(peer), format_ratio(ours, peer))
