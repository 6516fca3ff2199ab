"""Steps per second on small envs, and the time to solve one."""

from functools import partial
from statistics import median

from sb3_contrib import MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from benchmarks import peers, toys
from benchmarks.harness import (
    format_median_range,
    format_ratio,
    make_learn_measurement,
    measure_seconds,
    print_comparison,
    print_header,
    print_row,
    run_interleaved,
)
from examples.knapsack import Knapsack
from sb3_reinforce import REINFORCE, PointerPolicy, make_batched_env

N_STEPS = 500
FIXED_POLICY_SETTINGS = {"learning_rate": 0.0, "n_steps": N_STEPS, "seed": 0, "device": "cpu"}


def make_fixed_policy_measurement(algorithm, policy, env, updates, weights=None, **settings):
    """Return a measurement with the policy held fixed, so that both sides have equal episode lengths."""
    model = algorithm(policy, env, **FIXED_POLICY_SETTINGS | settings)
    if weights:
        model.policy.load_state_dict(weights)
    return make_learn_measurement(model, updates * model.n_steps * env.num_envs)


def make_defaults_measurement(env, updates):
    return make_fixed_policy_measurement(REINFORCE, "MlpPolicy", env, updates, learning_rate=None)


def benchmark_cartpole():
    # A2C can take these weights, since they have no statistics.
    solved = REINFORCE("MlpPolicy", "CartPole-v1", seed=0, normalize_observations=False).learn(
        10**6, StopWhenSolved()
    )
    if solved.num_timesteps >= 10**6:
        raise RuntimeError("CartPole-v1 was not solved, so the rows labelled 'solved' would be wrong")
    print_header("CartPole-v1, steps/s", "REINFORCE", "A2C", "over A2C", "Tianshou", "over Tianshou")
    for n_envs, updates in ((1, 8), (8, 3), (64, 1)):
        env = partial(make_vec_env, "CartPole-v1", n_envs)
        ours, a2c, tianshou = run_interleaved(
            make_fixed_policy_measurement(REINFORCE, "MlpPolicy", env(), 3 * updates),
            make_fixed_policy_measurement(A2C, "MlpPolicy", env(), updates),
            peers.make_tianshou_measurement(n_envs, N_STEPS, max(1, updates // 3)),
        )
        print_row(
            f"fresh, {n_envs} envs",
            format_median_range(ours),
            format_median_range(a2c),
            format_ratio(ours, a2c),
            format_median_range(tianshou),
            format_ratio(ours, tianshou),
        )
        ours, a2c = run_interleaved(
            *(
                make_fixed_policy_measurement(each, "MlpPolicy", env(), updates, solved.policy.state_dict())
                for each in (REINFORCE, A2C)
            )
        )
        print_row(
            f"solved, {n_envs} envs",
            format_median_range(ours),
            format_median_range(a2c),
            format_ratio(ours, a2c),
            "",
            "",
        )

    ours, a2c = run_interleaved(
        make_defaults_measurement(make_vec_env("CartPole-v1"), 24),
        make_fixed_policy_measurement(A2C, "MlpPolicy", make_vec_env("CartPole-v1"), 8),
    )
    print_row(
        "learning with the defaults, 1 env",
        format_median_range(ours),
        format_median_range(a2c),
        format_ratio(ours, a2c),
        "",
        "",
    )

    # A2C is at its best with many envs, and gains little beyond 256.
    sizes = (64, 256, 1024)
    results = run_interleaved(
        *(make_defaults_measurement(make_batched_env("CartPole-v1", n_envs), 1) for n_envs in sizes),
        *(
            make_fixed_policy_measurement(A2C, "MlpPolicy", make_vec_env("CartPole-v1", n_envs), 1)
            for n_envs in sizes[:2]
        ),
        rounds=3,
    )
    a2c = max(results[len(sizes) :], key=median)
    for n_envs, ours in zip(sizes, results, strict=False):
        print_row(
            f"the same, `make_batched_env`, {n_envs} envs, against A2C's best",
            format_median_range(ours),
            format_median_range(a2c),
            format_ratio(ours, a2c),
            "",
            "",
        )


def benchmark_spaces():
    print_header("One env, steps/s", "REINFORCE", "A2C", "ratio")
    for label, policy, env in (
        ("Box actions: Pendulum-v1", "MlpPolicy", "Pendulum-v1"),
        ("Dict observations", "MultiInputPolicy", toys.make_dict_cartpole),
    ):
        print_comparison(
            label,
            make_fixed_policy_measurement(REINFORCE, policy, make_vec_env(env), 20),
            make_fixed_policy_measurement(A2C, policy, make_vec_env(env), 8),
        )


def benchmark_contrib():
    print_header("One CartPole, steps/s", "REINFORCE", "sb3-contrib", "ratio")
    one_pass = {"n_epochs": 1, "batch_size": N_STEPS}
    print_comparison(
        "masks, against MaskablePPO",
        make_fixed_policy_measurement(
            REINFORCE, "MaskableMlpPolicy", make_vec_env(toys.make_masked_cartpole), 20
        ),
        make_fixed_policy_measurement(
            MaskablePPO, "MlpPolicy", make_vec_env(toys.make_masked_cartpole), 4, **one_pass
        ),
    )
    print_comparison(
        "LSTM, against RecurrentPPO",
        make_fixed_policy_measurement(REINFORCE, "MlpLstmPolicy", make_vec_env("CartPole-v1"), 5),
        make_fixed_policy_measurement(
            RecurrentPPO, "MlpLstmPolicy", make_vec_env("CartPole-v1"), 2, **one_pass
        ),
    )


def benchmark_pointer_policy():
    print_header("`PointerPolicy` on knapsacks, steps/s", "REINFORCE", "MaskablePPO", "ratio")
    for n_items, n_envs, steps in ((10, 1, 4096), (10, 8, 4096), (200, 1, 1024), (200, 8, 1024)):
        ours, peer = (make_vec_env(partial(Knapsack, n_items), n_envs) for _ in range(2))
        one_pass = {"n_steps": 512 // n_envs, "batch_size": 256, "n_epochs": 1}
        print_comparison(
            f"{n_items} items, {n_envs} envs",
            make_learn_measurement(REINFORCE("PointerPolicy", ours, gamma=1, seed=0, device="cpu"), steps),
            make_learn_measurement(
                MaskablePPO(PointerPolicy, peer, seed=0, device="cpu", **one_pass), steps // 2
            ),
            rounds=3,
        )


class UndeclaredVecNormalize(VecNormalize):
    """REINFORCE treats a subclass as an unknown wrapper, under which it discards steps."""


def benchmark_inactive_envs():
    print_header(
        "8 slow envs under `VecNormalize`, trained steps/s", "inactive envs", "discarded steps", "ratio"
    )
    envs = (wrapper(make_vec_env(toys.SlowEnv, 8)) for wrapper in (VecNormalize, UndeclaredVecNormalize))
    models = (REINFORCE("MlpPolicy", env, n_episodes=8, seed=0, device="cpu") for env in envs)
    print_comparison(
        "`n_episodes=8`, geometric lengths",
        *(make_learn_measurement(model, 4000) for model in models),
        rounds=3,
    )


class StopWhenSolved(BaseCallback):
    """Stops once the mean return of the last 20 episodes reaches the env's threshold."""

    handles_inactive_envs = True
    solved = False

    def _on_training_start(self):
        self.threshold = self.training_env.get_attr("spec")[0].reward_threshold

    def _on_rollout_end(self):
        returns = [info["r"] for info in self.model.ep_info_buffer][-20:]
        self.solved = len(returns) == 20 and sum(returns) / 20 >= self.threshold

    def _on_step(self):
        return not self.solved


def benchmark_time_to_solve():
    def make_solve_measurement(make_model):
        seeds = iter(range(1000, 1010))

        def measure():
            model, stop_callback = make_model(seed=next(seeds)), StopWhenSolved()
            elapsed = measure_seconds(lambda: model.learn(100_000, stop_callback))
            return elapsed if stop_callback.solved else float("inf")

        return measure

    make_ours = partial(REINFORCE, "MlpPolicy", "CartPole-v1", device="cpu")
    make_ours().learn(1)  # torch loads much of itself on the first optimiser step
    ours, ppo = run_interleaved(
        make_solve_measurement(make_ours),
        make_solve_measurement(peers.make_zoo_cartpole_ppo),
        rounds=10,
        warm_up=False,
    )
    print_header("Seconds, 10 seeds", "REINFORCE, defaults", "PPO, RL Zoo's settings", "sooner by")
    print_row(
        "CartPole-v1 to 475", format_median_range(ours), format_median_range(ppo), format_ratio(ppo, ours)
    )
