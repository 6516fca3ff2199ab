"""The chapter's experiments on the Short Corridor, each run through `REINFORCE` itself."""

from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import StopTrainingOnMaxEpisodes
from stable_baselines3.common.logger import Logger

from sb3_reinforce.book.corridor import compute_start_value
from sb3_reinforce.book.measurement import measure_gradient
from sb3_reinforce.runs.tasks import from_preset


def run_learning_trial(seed: int, episodes: int, **overrides: Any) -> np.ndarray:
    """Return the return of each episode in one run of Figure 13.1 or 13.2."""
    model = _build_model(seed, **overrides).learn(10**12, StopTrainingOnMaxEpisodes(episodes))
    return np.array(model.get_env().env_method("get_episode_rewards")[0])


def simulate_returns(seed: int, p_right: float, episodes: int) -> np.ndarray:
    """Return the returns of `episodes` episodes of the policy with P(right) = `p_right`."""
    batch = _build_model(seed, **_fix_policy(p_right), n_episodes=episodes, n_envs=50).learn(1).rollout_buffer
    return np.add.reduceat(batch.rewards, batch.first_steps).astype(float)


def measure_estimator(seed: int, p_right: float, episodes: int, **overrides: Any) -> np.ndarray:
    """Return the mean and the variance of one episode's estimate of ∂v/∂h(right), with b or q̂ fitted."""
    model = _build_model(seed, **_fix_policy(p_right), n_episodes=1000, n_envs=100, **overrides)
    if model.use_baseline:
        # q̂'s loss is a sum over the episode, so its curvature grows with the episode's length.
        curvature = -compute_start_value(p_right) if model.estimator == "all_actions" else 1
        for update in range(40):
            # Large steps converge quickly, and then decaying ones average out the noise.
            model.baseline_learning_rate = min(1, 6 / (update + 1)) / curvature
            model.learn(1)
    result = measure_gradient(model, episodes, seed + 1, n_episodes=100)
    return np.array([moment["action_net.weight"][1, 0] for moment in (result.mean, result.variance)])


def _build_model(seed: int, **overrides: Any) -> Any:
    model = from_preset("corridor-book", seed=seed, device="cpu", **overrides)
    model.set_logger(Logger(folder=None, output_formats=[]))  # SB3's default creates a temporary directory
    return model


def _fix_policy(p_right: float) -> dict[str, Any]:
    """Return the overrides that hold the policy at P(right) = `p_right`."""
    return {
        "policy_kwargs": {"initial_preferences": np.log([1 - p_right, p_right]).tolist()},
        "learning_rate": 0.0,
    }
