"""
Pong and Breakout against the bare emulator and PPO. For Breakout's score after 15 minutes of CPU time:

    python -m benchmarks.atari [REINFORCE] [PPO] --seed 1001
"""

import argparse
import os

import numpy as np
import torch as th
from ale_py import AtariVectorEnv
from stable_baselines3.common.evaluation import evaluate_policy

from benchmarks import peers
from benchmarks.harness import (
    CpuTimeLimit,
    format_median_range,
    format_ratio,
    make_learn_measurement,
    measure_seconds,
    print_comparison,
    print_header,
    print_row,
    run_interleaved,
)
from sb3_reinforce import from_preset
from sb3_reinforce.runs.evaluation import EVAL_EPISODES, EVAL_SEED_KEY, evaluate_model
from sb3_reinforce.runs.hardware import use_one_thread
from sb3_reinforce.runs.tasks import find_preset
from sb3_reinforce.seeds import derive_seed

BREAKOUT, CPU_SECONDS = "ALE/Breakout-v5", 900


def make_emulator_measurement(steps=32_000):
    """Return a measurement of ALE's own vector env on every core, with random actions and no learner."""
    env = AtariVectorEnv(
        "pong", 16, num_threads=os.cpu_count(), maxpool=False, img_height=105, img_width=80, stack_num=2
    )
    env.reset(seed=0)
    actions = np.random.default_rng(0).integers(6, size=(steps // 16, 16))

    def run_steps():
        for action in actions:
            env.step(action)

    return lambda: steps / measure_seconds(run_steps)


def use_all_cores(measure):
    def measure_with_all_threads():
        th.set_num_threads(os.cpu_count())
        try:
            return measure()
        finally:
            th.set_num_threads(1)

    return measure_with_all_threads


def benchmark_pong():
    ours, bare, ppo = run_interleaved(
        make_learn_measurement(from_preset("pong", seed=0, device="cpu"), 30_000),
        make_emulator_measurement(),
        use_all_cores(make_learn_measurement(peers.make_zoo_atari_ppo(), 2048)),
        rounds=3,
    )
    print_header("Pong, steps/s", "", "the preset over it")
    print_row("the `pong` preset, learning", format_median_range(ours), "")
    print_row("the bare emulator", format_median_range(bare), format_ratio(ours, bare))
    print_row("PPO with RL Zoo's settings, learning", format_median_range(ppo), format_ratio(ours, ppo))


def benchmark_breakout():
    print_header("Steps/s while learning", "the preset", "PPO with RL Zoo's settings", "ratio")
    print_comparison(
        BREAKOUT,
        make_learn_measurement(from_preset(BREAKOUT, seed=0, device="cpu"), 10_000),
        use_all_cores(make_learn_measurement(peers.make_zoo_atari_ppo(BREAKOUT), 2048)),
        rounds=3,
    )


def train_and_evaluate_ours(seed):
    preset = find_preset(BREAKOUT)
    model = from_preset(BREAKOUT, seed=seed, device="cpu").learn(preset.steps, CpuTimeLimit(CPU_SECONDS))
    return model, evaluate_model(model, preset, EVAL_EPISODES, derive_seed(seed, EVAL_SEED_KEY))[
        "mean_reward"
    ]


def train_and_evaluate_ppo(seed):
    model = peers.make_zoo_atari_ppo(BREAKOUT, seed).learn(10**7, CpuTimeLimit(CPU_SECONDS))
    env = peers.make_stacked_atari_env(BREAKOUT, 4, env_kwargs={"frameskip": 1})
    env.seed(derive_seed(seed, EVAL_SEED_KEY))
    return model, evaluate_policy(model, env, EVAL_EPISODES, deterministic=False)[0]


if __name__ == "__main__":
    runs = {"REINFORCE": train_and_evaluate_ours, "PPO": train_and_evaluate_ppo}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="ALGORITHM", default=list(runs))
    parser.add_argument("--seed", type=int, default=1001)
    options = parser.parse_args()
    use_one_thread()
    print_header(BREAKOUT, "Steps", "Score")
    for name in options.names:
        model, points = runs[name](options.seed)
        print_row(name, f"{model.num_timesteps:,}", f"{points:.1f}")
