"""The limit on an episode's length."""

from numbers import Integral

from stable_baselines3.common.vec_env import VecEnv

from sb3_reinforce.arrays import Observations, count_bytes
from sb3_reinforce.integrations.private_api import TIME_LIMIT_ATTRIBUTE
from sb3_reinforce.vec_env.attributes import get_env_attribute

ATARI_GAME_STEPS = 27_000


def get_default_episode_limit(observations: Observations) -> int:
    """Return the steps in 1 GiB of observations, but at least a whole Atari game, and at most a million."""
    return min(max(2**30 // count_bytes(observations), ATARI_GAME_STEPS), 1_000_000)


def get_declared_episode_limit(env: VecEnv) -> int:
    """Return the env's own time limit, or 0 if it declares none."""
    # Not from `spec`, whose entry point a SubprocVecEnv may fail to pickle.
    names = TIME_LIMIT_ATTRIBUTE, "max_episode_steps"
    return max((int(limit) for name in names for limit in get_env_attribute(env, name, Integral)), default=0)
