"""Tuned settings, where they differ from the defaults. The command line and RL Zoo read them here."""

from dataclasses import dataclass, field, replace
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from stable_baselines3.common.utils import LinearSchedule

from sb3_reinforce.features import PaddleFrames, SmallCNN
from sb3_reinforce.soap import SOAP

__all__ = ["PRESETS", "Preset", "Ramps"]


@dataclass(frozen=True)
class Preset:
    """
    An env with a training length, a policy and tuned settings.

    :param env_id: The Gymnasium id of the training env
    :param steps: The number of env steps to train for
    :param n_envs: The number of parallel envs
    :param policy: The policy's name. None selects the one that fits the env's spaces
    :param settings: Arguments of `REINFORCE`
    :param all_actions_settings: Overrides of `settings` under ``estimator="all_actions"``
    :param policy_kwargs: Arguments of the policy
    :param env_kwargs: Arguments of the env
    :param wrapper: The wrapper of each env, in evaluation too
    :param eval_env_id: The id of the evaluation env, if it differs from `env_id`
    :param greedy: Evaluate the most likely actions, instead of sampled ones
    :param goal: The default of ``--target-score``, at which a run begins its final learning-rate decay
    :param note: A message that ``train`` prints when it starts a run
    """

    env_id: str
    steps: int = 200_000
    n_envs: int = 1
    policy: str | None = "MlpPolicy"
    settings: dict[str, Any] = field(default_factory=dict)
    all_actions_settings: dict[str, Any] = field(default_factory=dict)
    policy_kwargs: dict[str, Any] = field(default_factory=dict)
    env_kwargs: dict[str, Any] = field(default_factory=dict)
    wrapper: type[gym.Wrapper] | None = None
    eval_env_id: str | None = None
    greedy: bool = False
    goal: float | None = None
    note: str = ""


@dataclass(frozen=True)
class Ramps:
    """
    A piecewise linear schedule.

    :param rates: The schedule's value at each given value of the progress remaining
    """

    rates: dict[float, float]

    def __call__(self, progress_remaining: float) -> float:
        """
        Evaluate the schedule.

        :param progress_remaining: From 1 at the start of training to 0 at its end
        :return: The value, interpolated linearly between the nearest entries of `rates`
        """
        knots = sorted(self.rates)
        return float(np.interp(progress_remaining, knots, [self.rates[knot] for knot in knots]))


def make_linear_decay(learning_rate: float) -> LinearSchedule:
    """Return a schedule that decays linearly from `learning_rate` to 0."""
    return LinearSchedule(learning_rate, end=0.0, end_fraction=1.0)


def _make_pong_preset(
    steps: int, n_envs: int, repeat_probability: float, policy_kwargs: dict, **settings: Any
) -> Preset:
    """Return a Pong preset whose hidden layers are all in the extractor, which the baseline shares."""
    return Preset(
        "PongRally-v0",
        steps,
        n_envs,
        settings={"gamma": 0.99} | settings,  # a point depends on the last shot, however long the rally is
        policy_kwargs=policy_kwargs
        | {
            "features_extractor_class": PaddleFrames,
            "features_extractor_kwargs": {"widths": (256, 128)},
            "normalize_images": False,
            "net_arch": [],
        },
        env_kwargs={"repeat_action_probability": repeat_probability},
        eval_env_id="PongPixels-v0",
    )


def _make_control_preset(
    env_id: str, steps: int, n_envs: int, learning_rate: float, policy_kwargs: dict, **settings: Any
) -> Preset:
    """Return a preset whose learning rate decays to 0, which works best for a run of known length."""
    settings["learning_rate"] = make_linear_decay(learning_rate)
    return Preset(env_id, steps, n_envs, settings=settings, policy_kwargs=policy_kwargs, greedy=True)


def _make_tabular_preset(
    env_id: str, steps: int, n_envs: int, learning_rate: float, **settings: Any
) -> Preset:
    policy_kwargs = {"optimizer_class": th.optim.Adam}
    return replace(
        _make_control_preset(env_id, steps, n_envs, learning_rate, policy_kwargs, **settings),
        policy="LinearPolicy",
    )


_NAMED_PRESETS = {
    # With this batch, the cores seldom wait for the update or for the last rally.
    "pong": replace(
        _make_pong_preset(2_000_000, 12, 0.0, {}, n_steps=70, gamma=0.985, vf_coef=0.25),
        goal=17,
    ),
    "pong-sticky": _make_pong_preset(
        6_000_000,
        16,
        0.25,
        {"optimizer_class": SOAP},  # with its own momentum, of 0.9
        n_steps=75,
        learning_rate=Ramps({1.0: 4e-3, 0.8: 3e-3, 0.5: 3e-3, 0.0: 0.0}),
        baseline_learning_rate=make_linear_decay(1e-3),
        # Keeps the policy exploring other shots once it has found a safe return.
        barrier_coef=Ramps({1.0: 0.01, 0.5: 0.006, 0.1: 0.0}),
    ),
    "corridor": Preset("ShortCorridor-v0", 100_000, n_envs=8, settings={"gamma": 1.0}),
    # The curve with a baseline in Figure 13.2; 15,000 steps are about 1,000 episodes.
    "corridor-book": Preset(
        "ShortCorridor-v0",
        15_000,
        policy="LinearPolicy",
        settings={
            "learning_rate": 2**-9,
            "baseline_learning_rate": 0.25,
            "n_episodes": 1,
            "gamma": 1.0,
            "normalize_advantage": False,
            "max_grad_norm": None,
        },
        # q̂'s errors are summed where the baseline's are averaged, and it has to track the policy.
        all_actions_settings={"learning_rate": 2**-13, "baseline_learning_rate": 2**-8},
        policy_kwargs={"initial_preferences": np.log([0.95, 0.05]).tolist()},
    ),
    # With a larger learning rate, gradient noise makes the policy loop in cells far from the goal.
    "maze": Preset(
        "Maze-v0",
        950_000,
        n_envs=4,
        policy="LinearPolicy",
        settings={"learning_rate": 0.1, "baseline_learning_rate": 0.01, "n_episodes": 4, "gamma": 0.999},
        policy_kwargs={"optimizer_class": th.optim.Adam, "optimizer_kwargs": {"betas": (0.0, 0.9)}},
        greedy=True,
    ),
}
_EXPLORATION_SETTINGS: dict[str, Any] = {
    "baseline_learning_rate": 0.1,
    "n_steps": 64,
    "barrier_coef": Ramps({1.0: 0.15, 0.0: 0.02}),
    "max_grad_norm": None,
}
# From batches of one episode, a linear policy learns a gait sooner than a network does.
_LINEAR_POLICY_KWARGS = {"net_arch": {"pi": [], "vf": [64, 64]}, "log_std_init": -0.7}
_ID_PRESETS = [
    Preset(
        "Hopper-v5", 1_800_000, settings={"gamma": 0.995}, policy_kwargs=_LINEAR_POLICY_KWARGS, greedy=True
    ),
    Preset(
        "Walker2d-v5",
        1_850_000,
        n_envs=2,
        settings={"gamma": 0.995, "n_steps": 500},
        policy_kwargs={"log_std_init": -1.2},
        greedy=True,
    ),
    # With more noise or a lower γ, the cheetah often flips over and learns to run on its back.
    Preset("HalfCheetah-v5", 4_100_000, n_envs=2, policy_kwargs={"log_std_init": -1.3}, greedy=True),
    # Swimming needs a slow periodic motion, which a linear policy finds more easily.
    _make_control_preset(
        "Swimmer-v5",
        1_000_000,
        2,
        1e-2,
        _LINEAR_POLICY_KWARGS | {"log_std_init": -0.5},
        n_steps=1000,
        gamma=0.9995,
    ),
    _make_control_preset("Reacher-v5", 1_000_000, 16, 5e-3, {"log_std_init": -1.5}, n_steps=50, gamma=0.9),
    _make_control_preset(
        "InvertedDoublePendulum-v5", 1_000_000, 4, 5e-3, {"log_std_init": -1}, n_steps=500, gamma=0.98
    ),
    _make_control_preset(
        "Pendulum-v1",
        2_000_000,
        8,
        1e-2,
        {},
        n_steps=200,
        gamma=0.95,
        baseline_learning_rate=make_linear_decay(1e-2),
        baseline_steps=4,
    ),
    # With a lower γ, some seeds never learn to switch off the engines after the landing.
    Preset("LunarLander-v3", 1_500_000, settings={"gamma": 0.999}),
    Preset("CartPole-v1", 300_000, greedy=True),
    Preset(
        "Acrobot-v1", 1_000_000, 8, settings={"n_steps": 128, "gamma": 0.98, "barrier_coef": 0}, greedy=True
    ),
    _make_tabular_preset(
        "FrozenLake-v1", 300_000, 4, 0.1, baseline_learning_rate=0.02, n_steps=100, ent_coef=0.05
    ),
    # The barrier keeps the taxi picking passengers up until it has learned to deliver them.
    _make_tabular_preset("Taxi-v4", 1_500_000, 8, 0.3, gamma=0.95, **_EXPLORATION_SETTINGS),
    # Without a time limit, a policy that has learned to avoid the cliff may never reach the goal.
    replace(
        _make_tabular_preset("CliffWalking-v1", 500_000, 8, 0.3, gamma=0.95, **_EXPLORATION_SETTINGS),
        env_kwargs={"max_episode_steps": 200},
    ),
]
PRESETS: dict[str, Preset] = _NAMED_PRESETS | {preset.env_id: preset for preset in _ID_PRESETS}
# For ALE's ids.
ATARI = Preset(
    "AtariLife-v0",
    2_000_000,
    n_envs=8,
    policy="CnnPolicy",
    settings={"gamma": 0.99},
    policy_kwargs={"features_extractor_class": SmallCNN, "net_arch": []},
    eval_env_id="AtariGame-v0",
)
