"""The CPU against a GPU, which shows whether ``device="auto"`` picks the quicker one."""

from functools import partial

import torch as th
from stable_baselines3 import A2C
from stable_baselines3.common.env_util import make_vec_env

from benchmarks import peers
from benchmarks.atari import BREAKOUT
from benchmarks.harness import (
    format_median_range,
    format_ratio,
    make_learn_measurement,
    print_comparison,
    print_header,
    print_row,
    run_interleaved,
)
from examples.knapsack import Knapsack
from sb3_reinforce import REINFORCE, from_preset


def make_cartpole_factory(n_envs, policy="MlpPolicy", **policy_kwargs):
    return partial(REINFORCE, policy, make_vec_env("CartPole-v1", n_envs), policy_kwargs=policy_kwargs)


def make_knapsack_factory(n_items):
    return partial(REINFORCE, "PointerPolicy", make_vec_env(partial(Knapsack, n_items), 8), gamma=1)


def benchmark_gpu():
    if not th.cuda.is_available():
        print("There is no GPU.")
        return
    print_header("Steps/s while learning", "CPU", "GPU", "GPU over CPU", '`"auto"` takes')
    for label, make_model, steps in (
        ("CartPole, 1 env", make_cartpole_factory(1), 2000),
        ("CartPole, 1 env, LSTM", make_cartpole_factory(1, "MlpLstmPolicy"), 1000),
        ("CartPole, 8 envs, 256 × 256", make_cartpole_factory(8, net_arch=[256, 256]), 4000),
        ("CartPole, 8 envs, 512 × 512", make_cartpole_factory(8, net_arch=[512, 512]), 4000),
        ("`PointerPolicy`, 8 envs, 20 items", make_knapsack_factory(20), 2000),
        ("`PointerPolicy`, 8 envs, 200 items", make_knapsack_factory(200), 1000),
        ("the `pong` preset", partial(from_preset, "pong"), 4000),
        (f"the preset of {BREAKOUT}", partial(from_preset, BREAKOUT), 2000),
    ):
        models = (make_model(seed=0, device=device) for device in ("cpu", "cuda"))
        on_cpu, on_gpu = run_interleaved(
            *(make_learn_measurement(model, steps) for model in models), rounds=3
        )
        print_row(
            label,
            format_median_range(on_cpu),
            format_median_range(on_gpu),
            format_ratio(on_gpu, on_cpu),
            make_model().device.type,
        )

    print()
    print_header("Steps/s with no `device`", "REINFORCE", "the peer", "ratio")
    ours, a2c = (algorithm("MlpPolicy", "CartPole-v1", seed=0) for algorithm in (REINFORCE, A2C))
    print_comparison(
        "CartPole, 1 env, against A2C",
        make_learn_measurement(ours, 10_000),
        make_learn_measurement(a2c, 300),
        rounds=3,
    )
    ours, ppo = from_preset(BREAKOUT, seed=0), peers.make_zoo_atari_ppo(BREAKOUT, device="auto")
    print_comparison(
        "Breakout, against RL Zoo's PPO",
        make_learn_measurement(ours, 4000),
        make_learn_measurement(ppo, 1024),
        rounds=3,
    )
