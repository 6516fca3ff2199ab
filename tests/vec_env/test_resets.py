from functools import partial

import pytest
from stable_baselines3.common.env_util import make_vec_env

from sb3_reinforce.vec_env.resets import ResetCounter


@pytest.mark.parametrize("has_instance_reset", [False, True])
def test_resets_are_counted_only_while_the_env_is_watched(has_instance_reset):
    env, counter = make_vec_env("CartPole-v1", 2, seed=0), ResetCounter()
    inner_env = env.envs[0].unwrapped
    if has_instance_reset:
        inner_env.reset = partial(inner_env.reset)
    original_reset = inner_env.reset
    with counter.watch_env(env):
        env.reset()
    env.reset()
    assert counter.count == 2
    assert inner_env.reset == original_reset
    assert ("reset" in vars(inner_env)) == has_instance_reset
