"""`sample_episodes`: many attempts at one instance, played as a batch."""

from contextlib import ExitStack, suppress
from copy import deepcopy
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from sb3_reinforce.batch import Episode, EpisodeBatch
from sb3_reinforce.checks import check_integer
from sb3_reinforce.integrations.evaluation import make_evaluation_mask_reader
from sb3_reinforce.integrations.private_api import set_reset_seeds
from sb3_reinforce.rollout.collector import Collector
from sb3_reinforce.rollout.predict_actor import PredictActor
from sb3_reinforce.rollout.quota import RoundQuota
from sb3_reinforce.vec_env.attributes import split_wrappers
from sb3_reinforce.vec_env.gymnasium_vec_env import GymnasiumVecEnv, adapt_vector_env
from sb3_reinforce.vec_env.scoring import add_scores

MAX_COPIES = 1024


def sample_episodes(
    model: Any,
    env: gym.Env | gym.vector.VectorEnv | VecEnv,
    n_episodes: int,
    *,
    seed: int | None = None,
    options: dict[str, Any] | None = None,
    deterministic: bool = False,
) -> list[Episode]:
    """
    Play whole episodes, each from ``reset(seed=seed, options=options)``, with the env's masks.

    :param model: A model of any SB3 algorithm, or a policy
    :param env: A single env, whose copies play side by side; a VecEnv, whose every env is reset so; or a
        Gymnasium vector env, which is reset so as a whole and plays an episode in each row
    :param n_episodes: The number of episodes
    :param seed: The seed of each reset. It doesn't seed the actions
    :param options: The options of each reset
    :param deterministic: Take the most likely actions, instead of sampling
    :return: The episodes, in the order of their rows
    """
    n_episodes = check_integer("n_episodes", n_episodes)
    seed = None if seed is None else check_integer("seed", seed, low=0)
    rng, episodes = np.random.default_rng(int(th.randint(2**62, ()))), list[Episode]()
    with ExitStack() as cleanup:
        if not isinstance(vec_env := adapt_vector_env(env), VecEnv):
            vec_env = _copy_env(vec_env, min(n_episodes, MAX_COPIES), cleanup)
            # Copies of one RNG would all draw the same numbers.
            set_reset_seeds(vec_env, rng.integers(2**31, size=vec_env.num_envs).tolist())
        collector = Collector(vec_env, None, make_evaluation_mask_reader(model, vec_env))
        scorer, collector.scorer = collector.scorer, None  # it gets all rounds in one call
        while remaining_count := n_episodes - len(episodes):
            if seed is not None:
                is_vector_env = isinstance(split_wrappers(vec_env)[1], GymnasiumVecEnv)
                set_reset_seeds(vec_env, [seed + row * is_vector_env for row in range(vec_env.num_envs)])
            vec_env.set_options(options)
            batch, actor = EpisodeBatch(), PredictActor(model, deterministic, rng)
            quota = RoundQuota(vec_env.num_envs, 0, min(remaining_count, vec_env.num_envs), 1, None)
            for _ in collector.fill_batch(batch, actor, quota, getattr(model, "episode_limit", None)):
                pass
            episodes += batch.list_episodes(collector.episodes.sort_infos())
        if scorer:
            add_scores(episodes, scorer)
    return episodes


def _copy_env(env: gym.Env, count: int, cleanup: ExitStack) -> DummyVecEnv:
    """Return `count` copies of `env`, or `env` itself if it holds something like a file or a connection."""
    envs = [env]
    with suppress(TypeError):
        envs = [cleanup.enter_context(deepcopy(env)) for _ in range(count)]
    return DummyVecEnv([lambda each=each: each for each in envs])  # type: ignore[misc]
