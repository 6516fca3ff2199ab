"""Peak memory on whole Atari games, and memory and speed over a long run. Linux only."""

import multiprocessing
import re
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from stable_baselines3.common.callbacks import BaseCallback

from benchmarks import peers
from benchmarks.harness import print_header, print_row
from sb3_reinforce import REINFORCE, from_preset
from sb3_reinforce.presets import PRESETS

GB = 1e9


def read_memory_bytes(field):
    """Return a `field` of the process status. Unlike that of `getrusage`, its peak is not inherited."""
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def run_in_subprocess(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def measure_update_memory(frame_skip):
    env = peers.make_stacked_atari_env("PongNoFrameskip-v4", 8, wrapper_kwargs={"frame_skip": frame_skip})
    batch = REINFORCE("CnnPolicy", env, n_episodes=8, seed=0, device="cpu").learn(1).rollout_buffer
    return (
        batch.episode_lengths.mean(),
        batch.observations.nbytes / GB,
        read_memory_bytes("VmHWM") / GB,
    )


def benchmark_peak_memory():
    print_header(
        "8 whole games of Pong, `CnnPolicy`", "steps a game", "frames, GB", "peak, GB", "1.5 × frames + 1 GB"
    )
    # Fewer frames to a step make the same game ten times as long.
    for frame_skip in (10, 1):
        length, frames, peak = run_in_subprocess(measure_update_memory, frame_skip)
        print_row(
            f"{frame_skip} frames a step",
            f"{length:,.0f}",
            f"{frames:.2f}",
            f"{peak:.2f}",
            f"{1.5 * frames + 1:.2f}",
        )


class ResourceSampler(BaseCallback):
    """Records the step count, the time and the resident memory every `steps` steps."""

    handles_inactive_envs = True

    def __init__(self, steps):
        super().__init__()
        self.steps, self.samples = steps, [(0, time.perf_counter(), 0)]

    def _on_step(self):
        return True

    def _on_rollout_end(self):
        if self.num_timesteps >= len(self.samples) * self.steps:
            self.samples.append((self.num_timesteps, time.perf_counter(), read_memory_bytes("VmRSS")))


def benchmark_long_run():
    print_header(
        "Ten times a preset's length",
        "µs a step, 2nd tenth",
        "last tenth",
        "MB after 2nd tenth",
        "at the end",
    )
    for task in ("corridor", "CartPole-v1"):
        model = from_preset(task, seed=0, device="cpu")
        sampler = ResourceSampler(PRESETS[task].steps)
        model.learn(10 * sampler.steps, sampler)
        costs = [1e6 * (b[1] - a[1]) / (b[0] - a[0]) for a, b in (sampler.samples[1:3], sampler.samples[-2:])]
        print_row(
            task, *(f"{cost:.1f}" for cost in costs), *(f"{sampler.samples[i][2] / 1e6:.0f}" for i in (2, -1))
        )
