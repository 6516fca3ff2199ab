"""
The worked examples on 1,000 fresh instances, beside MaskablePPO with the same network and CPU time.

    python -m benchmarks.examples [knapsack] [dispatching] --seeds 1001 1002 1003
"""

import argparse
import warnings
from functools import partial

import numpy as np
from sb3_contrib import MaskablePPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from benchmarks import solvers
from benchmarks.harness import CpuTimeLimit, print_header, print_row
from examples import dispatching, knapsack
from sb3_reinforce import REINFORCE, PointerPolicy, evaluate_policy
from sb3_reinforce.runs.hardware import use_one_thread

INSTANCES, FIRST_INSTANCE = 1000, 10**6


def format_time_to_return(snapshots, target_return, make_env):
    """Return the CPU-seconds of the first of `snapshots` that reaches `target_return`, as text."""
    model = REINFORCE("PointerPolicy", make_env())
    for seconds, weights in snapshots.items():
        model.policy.load_state_dict(weights)
        if collect_returns(model, make_env).mean() >= target_return:
            return f"{seconds:.1f} s"
    return "never"


def collect_returns(model, make_env, greedy=True):
    env = make_vec_env(make_env, INSTANCES, seed=FIRST_INSTANCE)
    return np.array(
        evaluate_policy(model, env, INSTANCES, deterministic=greedy, return_episode_rewards=True)[0]
    )


def compute_reference_score(solver, make_env):
    envs = [make_env() for _ in range(INSTANCES)]
    for seed, env in enumerate(envs, FIRST_INSTANCE):
        env.reset(seed=seed)
    return np.mean(list(map(solver, envs)))


def train_peer(make_env, seconds, gamma, seed):
    """Train MaskablePPO, configured as in the race. The network standardises its own inputs."""
    env = VecNormalize(make_vec_env(make_env, 8), norm_obs=False, gamma=gamma)
    model = MaskablePPO(PointerPolicy, env, n_steps=256, batch_size=256, gamma=gamma, seed=seed, device="cpu")
    return model.learn(10**9, CpuTimeLimit(seconds), use_masking=env.has_attr("action_masks"))


def compare_with_peer(make_model, make_env, seed, format_return, seconds=np.inf, steps=10**9):
    time_limit = CpuTimeLimit(seconds, keep_snapshots=True)
    model = make_model(seed=seed, device="cpu").learn(steps, time_limit)
    peer_return = collect_returns(
        train_peer(make_env, time_limit.elapsed_seconds, model.gamma, seed), make_env
    ).mean()
    print_row(
        f"seed {seed}, after {time_limit.elapsed_seconds:.0f} s",
        format_return(collect_returns(model, make_env).mean()),
    )
    time_to_match = format_time_to_return(time_limit.snapshots, peer_return, make_env)
    print_row("MaskablePPO", f"{format_return(peer_return)}, which we reach after {time_to_match}")
    return model, time_limit


def benchmark_knapsack(seeds):
    larger_env = partial(knapsack.Knapsack, 50)
    best, larger_best = (
        compute_reference_score(solvers.solve_knapsack, env) for env in (knapsack.Knapsack, larger_env)
    )
    for seed in seeds:
        format_return = lambda score: f"{score / best:.2%} of the optimum"  # noqa: E731
        model, _ = compare_with_peer(knapsack.make_model, knapsack.Knapsack, seed, format_return, seconds=60)
        (larger := REINFORCE("PointerPolicy", larger_env())).set_parameters(model.get_parameters())
        print_row(
            "our weights on 50 items", f"{collect_returns(larger, larger_env).mean() / larger_best:.2%}"
        )


def measure_variance_ratio(model, batches=200):
    """Return the advantages' variance with groups over that without, on the same episodes and baseline."""
    model.learning_rate = model.baseline_learning_rate = 0
    model._setup_lr_schedule()
    squares = np.zeros(2)
    for _ in range(batches):
        squares[0] += model.learn(1, log_interval=None).logger.name_to_value["train/value_loss"]
        model.rollout_buffer.episode_groups = None
        model.train()
        squares[1] += model.logger.name_to_value["train/value_loss"]
    return squares[0] / squares[1]


def benchmark_dispatching(seeds):
    env = dispatching.Dispatching

    def format_return(score):
        return f"{-score / dispatching.N_JOBS:.2f} s a job"

    print_row(
        "the shortest queue", format_return(compute_reference_score(solvers.run_shortest_queue_policy, env))
    )
    for seed in seeds:
        model, time_limit = compare_with_peer(dispatching.make_model, env, seed, format_return, seconds=30)
        ungrouped_return = collect_returns(
            dispatching.make_model(1, seed=seed, device="cpu").learn(10**9, CpuTimeLimit(30)), env
        ).mean()
        time_to_match = format_time_to_return(time_limit.snapshots, ungrouped_return, env)
        print_row(
            "without groups", f"{format_return(ungrouped_return)}, which groups reach after {time_to_match}"
        )
        print_row(
            "the advantages' variance with groups", f"{measure_variance_ratio(model):.1%} of that without"
        )


PARTS = {"knapsack": benchmark_knapsack, "dispatching": benchmark_dispatching}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="EXAMPLE", default=list(PARTS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[1001, 1002, 1003])
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    use_one_thread()
    for name in options.parts:
        print_header(name, "Result")
        PARTS[name](options.seeds)
