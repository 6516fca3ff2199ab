"""Training on a user's vector env: the library's overhead, and its memory."""

import time

import gymnasium as gym
import torch as th
from stable_baselines3 import A2C
from stable_baselines3.common.env_util import make_vec_env

from benchmarks.harness import make_learn_measurement, print_comparison, print_header, print_row
from benchmarks.memory import read_memory_bytes, run_in_subprocess
from benchmarks.speed import make_defaults_measurement, make_fixed_policy_measurement
from examples import tsp
from sb3_reinforce.policies.attention import EncodingCache
from sb3_reinforce.policies.categorical import sample_from_logits
from sb3_reinforce.runs.hardware import use_one_thread

GROUP_SIZE, UPDATES = 8, 10


def make_bare_measurement(n_cities, row_count, device):
    """Return the speed of a loop that only plays, evaluates and steps, with our network and SOAP."""
    policy = tsp.make_model(n_cities, row_count, device, seed=0).policy
    env, policy.optimizer.param_groups[0]["lr"] = tsp.TSP(row_count, n_cities, device), 1e-3

    def run_update():
        observations, cache, steps = env.reset(options={"group_size": GROUP_SIZE})[0], EncodingCache(), []
        with th.no_grad():
            for _ in range(n_cities - 1):
                actions = sample_from_logits(policy.compute_logits(observations, cache=cache)[0])
                steps.append(observations | {"actions": actions})
                observations, rewards, *_ = env.step(actions)
        batch = {key: th.stack([step[key] for step in steps], 1).flatten(0, 1) for key in steps[0]}
        log_probs = policy.compute_logits(batch)[0].log_softmax(1).gather(1, batch["actions"][:, None])
        advantages = (groups := rewards.reshape(-1, GROUP_SIZE)) - groups.mean(1, keepdim=True)
        policy.optimizer.zero_grad()
        (-advantages.flatten() @ log_probs.reshape(row_count, -1).mean(1)).backward()
        policy.optimizer.step()

    def measure():
        start_time = time.perf_counter()
        for _ in range(UPDATES):
            run_update()
        policy.action_net.weight.sum().item()  # waits for a GPU
        return UPDATES * row_count * (n_cities - 1) / (time.perf_counter() - start_time)

    return measure


def measure_peak_megabytes(episode_count):
    use_one_thread()
    tsp.make_model(100, episode_count, seed=0).learn(2 * 99 * episode_count)
    return read_memory_bytes("VmHWM") / 2**20


def benchmark_vector_envs():
    device = "cuda" if th.cuda.is_available() else "cpu"
    print_header("Steps per second", "Ours", "Peer", "Ratio")
    for n_cities, row_count in ((20, 128), (20, 512), (50, 128)):
        model = tsp.make_model(n_cities, row_count, device, seed=0)
        ours = make_learn_measurement(model, UPDATES * row_count * (n_cities - 1), reset_num_timesteps=False)
        print_comparison(
            f"TSP{n_cities}, {row_count} rows on {device}, against a bare loop",
            ours,
            make_bare_measurement(n_cities, row_count, device),
        )
    ours = make_defaults_measurement(gym.make_vec("CartPole-v1", 1024), 1)
    peer = make_fixed_policy_measurement(A2C, "MlpPolicy", make_vec_env("CartPole-v1", 256), 1)
    print_comparison("Gymnasium's NumPy CartPole, 1,024 rows, against A2C on 256 envs", ours, peer)
    print()
    print_header("Episodes of 100 items", "Peak memory (MB)")
    for episode_count in (128, 512, 1024):
        print_row(episode_count, f"{run_in_subprocess(measure_peak_megabytes, episode_count):,.0f}")
