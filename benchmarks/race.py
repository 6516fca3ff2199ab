"""
REINFORCE with no settings, in 30 CPU-seconds, against a well-configured PPO in 60.

    python -m benchmarks.race [TASK ...] --seeds 1001 1002 1003 --jobs 2

A finished run is cached, and repeated only if its task, its settings or a library's version changes.
REINFORCE's runs are also repeated after any change to this package's source.
"""

import argparse
import copy
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from statistics import mean, median

import gymnasium as gym
import numpy as np
import torch as th
from sb3_contrib import MaskablePPO, RecurrentPPO
from sb3_contrib.common.maskable.evaluation import evaluate_policy as evaluate_with_masks
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize, sync_envs_normalization

import sb3_reinforce
import sb3_reinforce_envs
from benchmarks import race_cache
from benchmarks.harness import CpuTimeLimit, measure_learning_speed, print_header, print_row
from benchmarks.race_tasks import TASKS
from sb3_reinforce import REINFORCE
from sb3_reinforce.runs.hardware import use_one_thread

OUR_SECONDS, PEER_SECONDS = 30, 60
BUDGET_MARGIN = 0.95  # our runs aim at this fraction of OUR_SECONDS, since their speed varies with the seed
CALIBRATION_SEED, TEST_EPISODE_SEED = 0, 10**6
GAIN_THRESHOLDS = (0.98, 0.8)


class RandomPolicy:
    """Samples valid actions uniformly, behind the `predict` interface."""

    def __init__(self, action_space):
        self.action_space = copy.deepcopy(action_space)
        self.action_space.seed(0)

    def predict(self, observations, action_masks=None, **_):
        masks = [None] * len(observations) if action_masks is None else action_masks.astype(np.int8)
        return np.array([self.action_space.sample(mask) for mask in masks]), None


def wrap_in_vec_normalize(env, task, **settings):
    """Normalise the rewards of `env`, and its observations unless they are discrete or images."""
    has_vectors = isinstance(env.observation_space, gym.spaces.Box) and task.policy != "CnnPolicy"
    return VecNormalize(env, norm_obs=has_vectors, **settings)


def compute_test_return(model, task, deterministic_modes=(True, False)):
    """Return the mean return of the test episodes, with greedy or sampled actions, whichever is higher."""
    env = make_vec_env(task.make_env, task.n_eval_episodes)
    if isinstance(model, PPO | MaskablePPO | RecurrentPPO):
        env = wrap_in_vec_normalize(env, task, training=False)
        sync_envs_normalization(model.get_vec_normalize_env(), env)
    evaluate, means = evaluate_with_masks if task.uses_masks else evaluate_policy, []
    for deterministic in deterministic_modes:
        env.seed(TEST_EPISODE_SEED)
        th.manual_seed(0)
        means.append(float(evaluate(model, env, task.n_eval_episodes, deterministic=deterministic)[0]))
    return max(means)


def run_random_policy(task):
    """Return the mean return of uniformly random actions."""
    return compute_test_return(RandomPolicy(task.make_env().action_space), task, [False])


def run_peer(task, seed):
    """Train PPO for `PEER_SECONDS`, and return its mean return and its steps."""
    algorithm = MaskablePPO if task.uses_masks else RecurrentPPO if "Lstm" in task.policy else PPO
    env = wrap_in_vec_normalize(make_vec_env(task.make_env, 8), task)
    settings = {"n_steps": 256, "batch_size": 256, "policy_kwargs": copy.deepcopy(task.policy_kwargs)}
    model = algorithm(task.policy, env, seed=seed, device="cpu", **settings)
    model.learn(10**9, CpuTimeLimit(PEER_SECONDS))
    return {"return": compute_test_return(model, task), "steps": model.num_timesteps}


def make_our_model(task, seed):
    """Return REINFORCE with its defaults on a single env."""
    policy_kwargs = copy.deepcopy(task.policy_kwargs)
    return REINFORCE(task.policy, task.make_env(), policy_kwargs=policy_kwargs, seed=seed, device="cpu")


def measure_our_speed(task):
    """Return the steps per CPU-second of a full-length run, since the speed changes during learning."""
    return measure_learning_speed(make_our_model(task, CALIBRATION_SEED), OUR_SECONDS)


def run_ours(task, seed, total_timesteps):
    """Run ``learn(total_timesteps)`` to its end, and return its mean return, steps and CPU-seconds."""
    model, start_time = make_our_model(task, seed), time.process_time()
    model.learn(total_timesteps)
    seconds = time.process_time() - start_time
    return {"return": compute_test_return(model, task), "steps": model.num_timesteps, "seconds": seconds}


def fit_to_budget(run_seeds, steps_per_second):
    """Return ``run_seeds(total_timesteps)``, with fewer steps until the mean time is within budget."""
    while True:
        total_timesteps = int(BUDGET_MARGIN * OUR_SECONDS * steps_per_second)
        runs = run_seeds(total_timesteps)
        if (mean_seconds := mean(run["seconds"] for run in runs)) <= OUR_SECONDS or total_timesteps == 0:
            return runs
        steps_per_second = total_timesteps / mean_seconds


# These are computed at import, so that they describe the code that runs even if its files change meanwhile.
TASK_HASHES = {name: race_cache.hash_task(task) for name, task in TASKS.items()}
EVALUATION_KEY = (
    race_cache.get_library_versions(),
    race_cache.hash_code(compute_test_return, wrap_in_vec_normalize),
    TEST_EPISODE_SEED,
)
CACHE_KEYS = {
    run_random_policy: race_cache.hash_code(run_random_policy, RandomPolicy),
    run_peer: (race_cache.hash_code(run_peer), PEER_SECONDS),
    **dict.fromkeys(
        (measure_our_speed, run_ours),
        (
            race_cache.hash_code(make_our_model, measure_learning_speed, measure_our_speed, run_ours),
            race_cache.hash_packages(sb3_reinforce, sb3_reinforce_envs),
            OUR_SECONDS,
            CALIBRATION_SEED,
        ),
    ),
}


def race_task(name, seeds, cache_directory, peer_only):
    """Return the random policy's mean return, PPO's runs and REINFORCE's runs on one task."""

    def run_cached(function, *arguments):
        label = "-".join(map(str, (name, function.__name__, *arguments)))
        dependencies = TASK_HASHES[name], EVALUATION_KEY, CACHE_KEYS[function]
        run = partial(function, TASKS[name], *arguments)
        return race_cache.load_or_run(cache_directory, label, dependencies, run)

    def run_our_seeds(total_timesteps):
        return [run_cached(run_ours, seed, total_timesteps) for seed in seeds]

    random_return, peer_runs = run_cached(run_random_policy), [run_cached(run_peer, seed) for seed in seeds]
    our_runs = [] if peer_only else fit_to_budget(run_our_seeds, run_cached(measure_our_speed))
    return random_return, peer_runs, our_runs


def format_runs(runs):
    """Return the median return and the median steps of `runs`, as text."""
    return (
        f"{median(run['return'] for run in runs):,.4g}",
        f"{median(run['steps'] for run in runs) / 1e3:,.0f}k",
    )


def report_task(name, random_return, peer_runs, our_runs):
    """Print a task's row, and return whether our gain over random actions meets each of `GAIN_THRESHOLDS`."""
    peer_gain, our_gain = (
        median(run["return"] for run in runs) - random_return for runs in (peer_runs, our_runs)
    )
    print_row(
        name,
        f"{random_return:,.4g}",
        *format_runs(peer_runs),
        *format_runs(our_runs),
        f"{mean(run['seconds'] for run in our_runs):.1f}",
        f"{our_gain / peer_gain:.1%}" if peer_gain > 0 else "PPO gains nothing",
    )
    return [our_gain > 0 and our_gain >= threshold * peer_gain for threshold in GAIN_THRESHOLDS]


def report_race(names, get_results):
    """Print a table for the tuned and one for the untuned tasks, and then the counts at each threshold."""
    summaries = []
    for group, is_tuned in (("Tuned", True), ("Untuned", False)):
        if group_names := [name for name in names if TASKS[name].is_tuned == is_tuned]:
            columns = "Random", "PPO", "PPO's steps", "Ours", "Our steps", "Our CPU-seconds", "Of PPO's gain"
            print_header(f"{group} tasks", *columns)
            counts = np.sum([report_task(name, *get_results(name)) for name in group_names], axis=0)
            summaries.append((group, *(f"{count} of {len(group_names)}" for count in counts)))
            print()
    print_header("Tasks", *(f"At {threshold:.0%} of PPO's gain" for threshold in GAIN_THRESHOLDS))
    for summary in summaries:
        print_row(*summary)


def initialize_worker():
    """Limit a worker process to one thread, and silence the envs' warnings."""
    use_one_thread()
    warnings.simplefilter("ignore")


def main():
    """Run the tasks that the command line names, and print the report."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tasks", nargs="*", metavar="TASK", default=list(TASKS), help=", ".join(TASKS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[1001, 1002, 1003])
    parser.add_argument("--jobs", type=int, default=1, help="the number of tasks that run in parallel")
    parser.add_argument("--peer-only", action="store_true", help="only cache PPO and the random policy")
    parser.add_argument("--cache-directory", default="runs/race", help="default: %(default)s")
    options = parser.parse_args()
    if unknown_names := set(options.tasks) - TASKS.keys():
        parser.error(f"unknown task: {', '.join(sorted(unknown_names))}")
    arguments = options.seeds, options.cache_directory, options.peer_only
    with ProcessPoolExecutor(options.jobs, initializer=initialize_worker) as pool:
        futures = {name: pool.submit(race_task, name, *arguments) for name in options.tasks}
        if options.peer_only:
            print_header("Task", "Random", "PPO", "PPO's steps")
            for name, future in futures.items():
                random_return, peer_runs, _ = future.result()
                print_row(name, f"{random_return:,.4g}", *format_runs(peer_runs))
        else:
            report_race(futures, lambda name: futures[name].result())


if __name__ == "__main__":
    main()
