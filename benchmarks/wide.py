"""Every space, policy and wrapper, and every call that users make, against A2C on the same work."""

import contextlib
import io
import subprocess
import sys
import tempfile
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
from gymnasium import spaces
from stable_baselines3 import A2C
from stable_baselines3.common import evaluation
from stable_baselines3.common.callbacks import CheckpointCallback, EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.vec_env import SubprocVecEnv, VecFrameStack, VecMonitor, VecNormalize

from benchmarks import peers, toys
from benchmarks.harness import make_learn_measurement, measure_seconds, print_comparison, print_header
from benchmarks.speed import FIXED_POLICY_SETTINGS, make_fixed_policy_measurement
from sb3_reinforce import REINFORCE, evaluate_policy

IMAGE = spaces.Box(0, 255, (64, 64, 3), np.uint8)


class CustomForwardPolicy(ActorCriticPolicy):
    def forward(self, obs, deterministic=False):
        return super().forward(obs, deterministic)


def make_case(env, n_envs=1, updates=3, policy="MlpPolicy", wrap=lambda env: env, **settings):
    return lambda algorithm: make_fixed_policy_measurement(
        algorithm, policy, wrap(make_vec_env(env, n_envs)), updates, **settings
    )


def make_vec_env_case(make_env, policy="MlpPolicy", updates=1, **settings):
    return lambda algorithm: make_fixed_policy_measurement(algorithm, policy, make_env(), updates, **settings)


CASES = {
    "Discrete observations (Taxi)": make_case("Taxi-v4"),
    "MultiDiscrete observations": make_case(
        toys.make_observation_space_factory(spaces.MultiDiscrete([10] * 8))
    ),
    "5,000 observations, 8 envs": make_case(
        toys.make_observation_space_factory(spaces.Box(-1, 1, (5000,))), 8, 1
    ),
    "1,000 actions, 8 envs": make_case(toys.make_action_space_factory(spaces.Discrete(1000)), 8, 1),
    "MultiDiscrete actions": make_case(toys.make_action_space_factory(spaces.MultiDiscrete([4] * 6))),
    "MultiBinary actions": make_case(toys.make_action_space_factory(spaces.MultiBinary(12))),
    "gSDE, 4 envs": make_case("Pendulum-v1", 4, 2, use_sde=True, sde_sample_freq=4, n_steps=400),
    "1,024 × 1,024 network, 8 envs": make_case("CartPole-v1", 8, 1, policy_kwargs={"net_arch": [1024, 1024]}),
    "a policy with its own `forward`": make_case("CartPole-v1", policy=CustomForwardPolicy),
    "a policy with its own `forward`, 16 envs": make_case("CartPole-v1", 16, 1, CustomForwardPolicy),
    "`n_steps=5`, A2C's default": make_case("CartPole-v1", updates=200, n_steps=5),
    "images, `CnnPolicy`": make_case(toys.make_observation_space_factory(IMAGE), 1, 1, "CnnPolicy"),
    "images, `CnnPolicy`, 8 envs": make_case(
        toys.make_observation_space_factory(IMAGE), 8, 1, "CnnPolicy", n_steps=200
    ),
    "Dict with an image, 4 envs": make_case(
        toys.make_observation_space_factory(spaces.Dict(a=IMAGE, b=spaces.Discrete(4))),
        4,
        1,
        "MultiInputPolicy",
        n_steps=200,
    ),
    "`VecNormalize`": make_case("CartPole-v1", wrap=VecNormalize),
    "`VecNormalize`, 8 envs": make_case("CartPole-v1", 8, 2, wrap=VecNormalize),
    "`VecNormalize`, 64 envs": make_case("CartPole-v1", 64, 1, wrap=VecNormalize),
    "`VecFrameStack` and `VecMonitor`, 8 envs": make_case(
        "CartPole-v1", 8, 2, wrap=lambda env: VecMonitor(VecFrameStack(env, 4))
    ),
    "`SubprocVecEnv`, 2 envs": make_vec_env_case(
        partial(make_vec_env, "CartPole-v1", 2, vec_env_cls=SubprocVecEnv), updates=2
    ),
    "Atari wrappers, Pong": make_vec_env_case(
        partial(peers.make_stacked_atari_env, "PongNoFrameskip-v4", 1), "CnnPolicy"
    ),
    "Atari wrappers, Pong, 4 envs": make_vec_env_case(
        partial(peers.make_stacked_atari_env, "PongNoFrameskip-v4", 4), "CnnPolicy"
    ),
}


def make_callback_measurement(algorithm, output_directory):
    model = algorithm(
        "MlpPolicy", make_vec_env("CartPole-v1"), tensorboard_log=output_directory, **FIXED_POLICY_SETTINGS
    )
    callbacks = [
        EvalCallback(make_vec_env("CartPole-v1"), eval_freq=2000, verbose=0),
        CheckpointCallback(2000, output_directory),
    ]
    measure = make_learn_measurement(model, 4000, callbacks, progress_bar=True)

    def measure_silently():
        with contextlib.redirect_stdout(io.StringIO()):
            return measure()

    return measure_silently


def benchmark_training():
    print_header("`learn`, trained steps/s", "REINFORCE", "A2C", "ratio")
    for label, make_measurement in CASES.items():
        print_comparison(label, make_measurement(REINFORCE), make_measurement(A2C), rounds=3)
    with tempfile.TemporaryDirectory() as output_directory:
        label = "evaluation, checkpoints, TensorBoard and the progress bar"
        print_comparison(
            label, *(make_callback_measurement(each, output_directory) for each in (REINFORCE, A2C)), rounds=3
        )


def make_call_measurement(call, repeats):
    return lambda: repeats / measure_seconds(lambda: [call() for _ in range(repeats)])


def make_evaluation_measurement(evaluate, model, env_id, deterministic):
    def measure():
        env, lengths = make_vec_env(env_id, seed=0), []
        run = partial(evaluate, model, env, 5, deterministic, return_episode_rewards=True)
        seconds = measure_seconds(lambda: lengths.extend(run()[1]))
        return sum(lengths) / seconds

    return measure


def benchmark_calls():
    print_header("Calls per second", "REINFORCE", "A2C", "ratio")
    with tempfile.TemporaryDirectory() as output_directory:
        for policy, env, repeats in (
            ("MlpPolicy", "CartPole-v1", 20),
            ("CnnPolicy", toys.make_observation_space_factory(IMAGE), 4),
        ):
            models = [
                each(policy, make_vec_env(env), seed=0, device="cpu").learn(10) for each in (REINFORCE, A2C)
            ]
            paths = {model: Path(output_directory, type(model).__name__) for model in models}
            one = models[0].observation_space.sample()
            many = np.array([one] * 256)
            calls = {
                "`predict`, 1 observation": (50, [partial(model.predict, one) for model in models]),
                "`predict`, 256 observations": (5, [partial(model.predict, many) for model in models]),
                "`save`": (1, [partial(model.save, paths[model]) for model in models]),
                "`load`": (1, [partial(model.load, paths[model], device="cpu") for model in models]),
            }
            for name, (factor, both) in calls.items():
                print_comparison(
                    f"{name}, `{policy}`", *(make_call_measurement(call, factor * repeats) for call in both)
                )

    for env_id, deterministic in product(("CartPole-v1", "Pendulum-v1"), (True, False)):
        model = REINFORCE("MlpPolicy", env_id, seed=0, device="cpu").learn(5000)
        print_comparison(
            f"`evaluate_policy`'s steps, {env_id}, {'greedy' if deterministic else 'sampled'}, against SB3's",
            *(
                make_evaluation_measurement(evaluate, model, env_id, deterministic)
                for evaluate in (evaluate_policy, evaluation.evaluate_policy)
            ),
        )

    def make_startup_measurement(*arguments):
        return make_call_measurement(
            partial(subprocess.run, [sys.executable, *arguments], check=True, capture_output=True), 1
        )

    print_comparison(
        "the command line's start, against importing A2C",
        make_startup_measurement("-m", "sb3_reinforce", "--help"),
        make_startup_measurement("-c", "from stable_baselines3 import A2C"),
    )
