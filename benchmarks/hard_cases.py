"""
The defaults on envs with ordinary traits that defeat naive ones.

    python -m benchmarks.hard_cases [CASE ...] --seeds 3001 3002 3003 3004 3005
"""

import argparse
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import gymnasium as gym
import numpy as np
from stable_baselines3.common.env_util import make_vec_env

from benchmarks import hard_envs
from benchmarks.harness import print_header, print_row
from sb3_reinforce import REINFORCE, evaluate_policy
from sb3_reinforce.runs.hardware import use_one_thread

EVAL_SEED = 10**6
CONSTANTS = np.array([0.1, 1, 7.3, 293.15, 1e5, 3e7])


class Case(NamedTuple):
    """:param make_eval_env: Replaces `make_env` in the evaluation"""

    make_env: Callable[[], gym.Env]
    steps: int
    eval_episodes: int
    make_eval_env: Callable[[], gym.Env] | None = None
    n_envs: int = 1


def make_newsvendor():
    from or_gym_inventory import NewsvendorEnv

    return NewsvendorEnv()


class MeanDemandPolicy:
    """Orders the newsvendor's mean demand, behind the `predict` interface."""

    def predict(self, observations, *_):
        return observations[:, 4:5], None


CASES = {
    "divergence": Case(hard_envs.UnstableEnv, 60_000, 50),
    "first_outlier": Case(partial(hard_envs.SignEnv, 1e4), 30_000, 200, hard_envs.SignEnv),
    "later_outlier": Case(partial(hard_envs.SignEnv, 1e6, 3003), 30_000, 200, hard_envs.SignEnv),
    "rare_input": Case(hard_envs.RareOfferEnv, 300_000, 500),
    "constants": Case(
        partial(hard_envs.SignEnv, constants=CONSTANTS),
        50_000,
        500,
        partial(hard_envs.SignEnv, constants=1.00001 * CONSTANTS),
    ),
    "newsvendor": Case(make_newsvendor, 80_000, 500),
    "millions": Case(partial(hard_envs.TargetEnv, 2e6, 1.4e6), 30_000, 10),
    "mountain_car": Case(partial(gym.make, "MountainCarContinuous-v0"), 100_000, 10),
    "long_episodes": Case(hard_envs.BatteryEnv, 280_000, 2),
    "long_episodes_8_envs": Case(hard_envs.BatteryEnv, 280_000, 2, n_envs=8),
    "late_reward": Case(hard_envs.LateRewardEnv, 700_000, 100),
}


def compute_return(model, case, deterministic):
    env = make_vec_env(case.make_eval_env or case.make_env, case.eval_episodes, seed=EVAL_SEED)
    return evaluate_policy(model, env, case.eval_episodes, deterministic=deterministic)[0]


def run_case(case, seed):
    """Return the mean returns of greedy and of sampled actions after training with no settings, as text."""
    model = REINFORCE("MlpPolicy", make_vec_env(case.make_env, case.n_envs), seed=seed).learn(case.steps)
    return " / ".join(f"{compute_return(model, case, deterministic):,.5g}" for deterministic in (True, False))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--seeds", type=int, nargs="+", default=range(3001, 3006))
    options = parser.parse_args()
    use_one_thread()
    print_header("Greedy / sampled", *(f"Seed {seed}" for seed in options.seeds))
    for name in options.cases:
        print_row(name, *(run_case(CASES[name], seed) for seed in options.seeds))
        if name == "newsvendor":
            print_row(
                "ordering the mean demand", f"{compute_return(MeanDemandPolicy(), CASES[name], True):,.5g}"
            )
