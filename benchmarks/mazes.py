"""How often the `maze` preset, or a naive change to it, finds a shortest path: python -m benchmarks.mazes"""

import argparse
import time

import numpy as np
import torch as th
from stable_baselines3.common.callbacks import BaseCallback

from benchmarks.harness import format_median_range, print_header, print_row
from sb3_reinforce import from_preset
from sb3_reinforce.book.policy_plot import find_greedy_path
from sb3_reinforce.book.transition_table import TransitionTable
from sb3_reinforce.runs.hardware import use_one_thread

FIRST_SEED = 1000
STABLE_UPDATES = 200
RANDOM_START = np.random.default_rng(0).normal(size=(100, 4))
NETWORK = {"policy": "MlpPolicy", "learning_rate": 3e-3}
STUDY = {
    "the preset": {},
    "step size 0.001": {"learning_rate": 0.001},
    "step size 1": {"learning_rate": 1.0},
    "Adam's usual momentum": {"policy_kwargs": {"optimizer_kwargs": {}}},
    "plain SGD, unscaled": {
        "policy_kwargs": {"optimizer_class": th.optim.SGD, "optimizer_kwargs": {}},
        "normalize_advantage": False,
        "max_grad_norm": None,
    },
    "initial preferences from N(0, 1)": {"policy_kwargs": {"initial_preferences": RANDOM_START}},
    "no baseline": {"use_baseline": False},
    "γ = 0.9": {"gamma": 0.9},
    "γ = 1": {"gamma": 1.0},
    "`MlpPolicy` on the cell": NETWORK,
    "`MlpPolicy` on (x, y)": NETWORK | {"env_kwargs": {"observation": "xy"}},
}


def follows_shortest_path(model):
    table = TransitionTable(model.get_env())
    route = find_greedy_path(maze := table.env, table.get_action_probs(model))
    return route[-1] == maze.goal and len(route) - 1 == maze.shortest_path_length


class StopAtLimitOrConvergence(BaseCallback):
    """Stops at `steps`, also in mid-batch, or after `STABLE_UPDATES` updates in a row on a shortest path."""

    handles_inactive_envs = True

    def __init__(self, steps):
        super().__init__()
        self.steps, self.solved_at = steps, []

    def _on_rollout_start(self):
        self.solved_at = [*self.solved_at, self.num_timesteps] if follows_shortest_path(self.model) else []

    def _on_step(self):
        return self.num_timesteps < self.steps and len(self.solved_at) < STABLE_UPDATES


def report_mazes(name, mazes, steps, env_kwargs=None, **overrides):
    solved_at, total_steps, start = [], 0, time.perf_counter()
    for seed, maze in enumerate(mazes, FIRST_SEED):
        model = from_preset("maze", maze | (env_kwargs or {}), seed=seed, device="cpu", **overrides)
        stop_callback = StopAtLimitOrConvergence(steps)
        total_steps += model.learn(steps, stop_callback).num_timesteps
        solved_at += stop_callback.solved_at[:1]
    after = format_median_range(solved_at) if solved_at else ""
    speed = total_steps / (time.perf_counter() - start)
    print_row(name, f"{steps:,}", f"{len(solved_at)} of {len(mazes)}", after, f"{speed:,.0f}")


def get_random_maze_kwargs(side, count):
    return [{"size": (side, side), "maze_seed": FIRST_SEED + index} for index in range(count)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", help="small, large, study, or the path of a maze file")
    part = parser.parse_args().part
    use_one_thread()
    print_header("Mazes", "Steps", "Shortest path", "After steps", "Steps/s")
    if part == "small":
        report_mazes("10×10", get_random_maze_kwargs(10, 20), 1_000_000)
    elif part == "large":
        report_mazes("20×20", get_random_maze_kwargs(20, 10), 20_000_000)
    elif part == "study":
        for name, overrides in STUDY.items():
            report_mazes(name, get_random_maze_kwargs(10, 10), 250_000, **overrides)
    else:
        report_mazes(part, [{"maze_file": part}] * 5, 1_000_000)
