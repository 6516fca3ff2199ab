"""An env's optional ``score_episodes``, which rewards a whole batch of episodes in one call."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from sb3_reinforce.arrays import to_numpy
from sb3_reinforce.batch import Episode
from sb3_reinforce.vec_env.attributes import has_env_method, split_wrappers
from sb3_reinforce.vec_env.gymnasium_vec_env import GymnasiumVecEnv

METHOD = "score_episodes"
Scorer = Callable[[list[Episode]], np.ndarray]


def find_scorer(env: VecEnv) -> Scorer | None:
    """Return a function that calls ``score_episodes`` of the vector env or the first sub-env, or None."""
    return partial(_score_episodes, env) if has_env_method(env, METHOD) else None


def add_scores(episodes: list[Episode], scorer: Scorer) -> None:
    """Add each episode's score to its last reward, to its total and to the return in its info."""
    for episode, score in zip(episodes, scorer(episodes).tolist(), strict=True):
        episode.rewards[-1] += score
        episode.total_reward += score
        if "episode" in episode.info:
            episode.info["episode"]["r"] += score


def _score_episodes(env: VecEnv, episodes: list[Episode]) -> np.ndarray:
    if isinstance(base := split_wrappers(env)[1], GymnasiumVecEnv):
        result = base.call_first(METHOD, episodes)
    else:
        result = env.env_method(METHOD, episodes, indices=0)[0]
    return _check_scores(result, len(episodes))


def _check_scores(result: Any, count: int) -> np.ndarray:
    scores = np.asarray(to_numpy(result), float)
    if scores.shape not in ((count,), (count, 1)):
        raise ValueError(
            f"{METHOD} must return a number for each of {count} episodes, not the shape {scores.shape}"
        )
    if not (is_finite := np.isfinite(scores := scores.ravel())).all():
        index = is_finite.argmin()
        raise ValueError(f"{METHOD} returned {scores[index]} for episode {index}, so the batch was dropped")
    return scores
