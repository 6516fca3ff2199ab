"""What `REINFORCE(policy, env).learn(n)` reaches without any setting: python -m benchmarks.defaults"""

import argparse
from functools import partial

import gymnasium as gym
import numpy as np
import torch as th
from stable_baselines3.common.env_util import make_vec_env

from benchmarks import peers
from benchmarks.harness import format_median_range, print_header, print_row
from benchmarks.mazes import follows_shortest_path
from benchmarks.speed import StopWhenSolved
from sb3_reinforce import REINFORCE, make_batched_env
from sb3_reinforce.presets import PRESETS
from sb3_reinforce.runs.evaluation import EVAL_SEED_KEY, evaluate_model
from sb3_reinforce.runs.hardware import use_one_thread
from sb3_reinforce.runs.target_score import StopAtTargetScore
from sb3_reinforce.seeds import derive_seed

SEEDS = range(2000, 2010)


def report_solved_steps(label, steps):
    """Print how many seeds solved a task. `steps` has None for each seed that failed."""
    solved = list(filter(None, steps))
    print_row(
        label,
        f"{len(solved)} of {len(steps)} seeds"
        + (f", after {format_median_range(solved)} steps" if solved else ""),
    )


def count_steps_to_solve(make_env, limit, seed, policy="MlpPolicy", steps_per_call=None):
    stop_callback, model = StopWhenSolved(), REINFORCE(policy, make_env(), seed=seed)
    while not stop_callback.solved and model.num_timesteps < limit:
        model.learn(steps_per_call or limit, stop_callback, reset_num_timesteps=False)
    return model.num_timesteps if stop_callback.solved and model.num_timesteps <= limit else None


def make_cartpole_env(n_envs=1, scale=1, shift=0):
    space = gym.spaces.Box(-np.inf, np.inf, (4,))
    transform_kwargs = {"func": lambda observation: observation * scale + shift, "observation_space": space}
    return make_vec_env(
        "CartPole-v1",
        n_envs,
        wrapper_class=gym.wrappers.TransformObservation,
        wrapper_kwargs=transform_kwargs,
    )


def benchmark_solving():
    for label, make_env, limit, seeds, options in (
        ("CartPole-v1", make_cartpole_env, 100_000, SEEDS, {}),
        ("the same with 8 envs", partial(make_cartpole_env, 8), 1_000_000, SEEDS[:3], {}),
        ("with 64 envs", partial(make_cartpole_env, 64), 2_000_000, SEEDS[:3], {}),
        ("with observations × 10⁻³", partial(make_cartpole_env, 1, 1e-3), 100_000, SEEDS[:3], {}),
        ("with observations × 10³ + 2,400", partial(make_cartpole_env, 1, 1e3, 2400), 100_000, SEEDS[:3], {}),
        ("in calls of `learn(1000)`", make_cartpole_env, 200_000, SEEDS[:3], {"steps_per_call": 1000}),
        ("with `LinearPolicy`", make_cartpole_env, 150_000, SEEDS[:5], {"policy": "LinearPolicy"}),
        ("Acrobot-v1", lambda: "Acrobot-v1", 200_000, SEEDS, {}),
    ):
        report_solved_steps(
            f"{label}, within {limit:,} steps",
            [count_steps_to_solve(make_env, limit, seed, **options) for seed in seeds],
        )
    models = [REINFORCE("LinearPolicy", "Maze5x5-v0", seed=seed).learn(149_000) for seed in SEEDS[:5]]
    print_row(
        "Maze5x5-v0 with `LinearPolicy`, 150,000 steps",
        f"a shortest path for {sum(map(follows_shortest_path, models))} of 5 seeds",
    )


def get_minimum_return_after_solving(seed):
    model = REINFORCE("MlpPolicy", "CartPole-v1", seed=seed).learn(400_000)
    means = np.convolve(model.get_env().envs[0].get_episode_rewards(), np.ones(20) / 20, "valid")
    return means[(means >= 475).argmax() :].min()


def benchmark_stability():
    lowest = [get_minimum_return_after_solving(seed) for seed in SEEDS]
    print_row(
        "CartPole-v1 for 400,000 steps: the lowest mean once solved",
        f"{format_median_range(lowest)}; above 400 for {sum(low > 400 for low in lowest)} of 10 seeds",
    )


def get_final_right_probability(n_envs, seed):
    model = REINFORCE("MlpPolicy", make_vec_env("ShortCorridor-v0", n_envs), seed=seed).learn(100_000)
    return model.policy.get_distribution(th.tensor([0], device=model.device)).distribution.probs[0, 1].item()


def benchmark_corridor():
    for n_envs in (1, 8):
        print_row(
            f"the corridor, {n_envs} envs, 100,000 steps",
            "P(right) " + format_median_range([get_final_right_probability(n_envs, seed) for seed in SEEDS]),
        )


def count_lstm_steps_to_solve(seed):
    model = REINFORCE("MlpLstmPolicy", make_batched_env("ShortCorridor-v0", 8), seed=seed).learn(1)
    while model.num_timesteps < 300_000:
        if np.mean([info["r"] for info in model.learn(2000, reset_num_timesteps=False).ep_info_buffer]) > -4:
            return model.num_timesteps


def benchmark_lstm():
    report_solved_steps(
        "`MlpLstmPolicy` on 8 corridors, to a return of −4",
        [count_lstm_steps_to_solve(seed) for seed in SEEDS[:5]],
    )


def benchmark_pong(seeds=SEEDS[1:4]):
    for seed in seeds:
        env = make_batched_env("PongRally-v0", 8)
        env.set_attr("logged_info", {"game_score": 8})  # the games that `StopAtTargetScore` averages
        model = REINFORCE("CnnPolicy", env, seed=seed)
        result = evaluate_model(
            model.learn(995_000, StopAtTargetScore(12)), PRESETS["pong"], 10, derive_seed(seed, EVAL_SEED_KEY)
        )
        print_row(
            f"`CnnPolicy` on 8 PongRally-v0, seed {seed}",
            f"{result['mean_reward']:+.1f} after {model.num_timesteps:,} steps",
        )


def benchmark_dead_units():
    """Print the fraction of the CNN's last layer that no frame of a random game activates."""
    env = peers.make_stacked_atari_env("PongNoFrameskip-v4", 1)
    env.reset()
    frames = np.concatenate([env.step(np.array([step * 7 // 11 % 6]))[0] for step in range(500)])

    @th.no_grad()
    def format_dead_fraction(model):
        features = model.policy.extract_features(model.policy.obs_to_tensor(frames)[0])
        return f"{(features.max(0).values == 0).float().mean():.0%}"

    ours = REINFORCE(
        "CnnPolicy", peers.make_stacked_atari_env("PongNoFrameskip-v4", 2), seed=SEEDS[1], device="cpu"
    )
    for name, model in (
        ("ours", ours),
        ("PPO with RL Zoo's settings", peers.make_zoo_atari_ppo(seed=SEEDS[1])),
    ):
        print_row(
            f"dead units under `make_atari_env`, {name}",
            f"{format_dead_fraction(model)} at first, "
            f"{format_dead_fraction(model.learn(16_000))} after 16,000 steps",
        )


PARTS = {
    "solving": benchmark_solving,
    "holding": benchmark_stability,
    "corridor": benchmark_corridor,
    "memory": benchmark_lstm,
    "pong": benchmark_pong,
    "dead_units": benchmark_dead_units,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", default=list(PARTS), help=", ".join(PARTS))
    use_one_thread()
    print_header("Work", "Result: median (lowest–highest)")
    for name in parser.parse_args().parts:
        PARTS[name]()
