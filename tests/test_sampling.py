"""`sample_episodes`."""

import numpy as np
import pytest
import torch as th
from stable_baselines3 import A2C
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.monitor import Monitor

from sb3_reinforce import REINFORCE, sample_episodes
from toys import NoiseEnv, RandomMaskEnv
from vector_toys import DEVICES, MODES, CoinEnv


class InstanceEnv(RandomMaskEnv):
    """Seeds torch, as some envs do, and reports its reset options."""

    def reset(self, *, seed=None, options=None):
        self.options = options
        if seed is not None:
            th.manual_seed(seed)
        return super().reset(seed=seed)

    def step(self, action):
        return *super().step(action)[:4], {"options": self.options}


ENVS = {
    "single": lambda _: InstanceEnv(),
    "vec_env": lambda _: make_vec_env(InstanceEnv, 3),
    "with_a_file": lambda directory: Monitor(InstanceEnv(), str(directory)),
}


@pytest.mark.parametrize("kind", ENVS)
@pytest.mark.parametrize("deterministic", [False, True])
def test_every_episode_starts_from_the_seed_and_the_options(kind, deterministic, tmp_path):
    model, env = REINFORCE("MlpPolicy", InstanceEnv(), seed=0), ENVS[kind](tmp_path)
    episodes = sample_episodes(model, env, 20, seed=1, options={"size": 7}, deterministic=deterministic)
    assert len(episodes) == 20
    for episode in episodes:
        assert episode.info["options"] == {"size": 7}
        replay = InstanceEnv()
        observations, rewards = [replay.reset(seed=1)[0]], []
        for action in episode.actions:
            observation, reward, is_done, *_ = replay.step(action)
            observations.append(observation), rewards.append(reward)
        assert is_done
        assert np.array_equal(episode.observations, observations[:-1])
        assert [*episode.rewards, episode.total_reward] == pytest.approx([*rewards, sum(rewards)], abs=1e-5)
    distinct_count = len({tuple(episode.actions) for episode in episodes})
    assert distinct_count == 1 if deterministic else distinct_count > 3


def test_without_a_seed_the_copies_of_an_env_differ():
    (env := NoiseEnv()).reset(seed=0)
    episodes = sample_episodes(A2C("MlpPolicy", NoiseEnv(), seed=0, device="cpu"), env, 10)
    assert len({episode.observations[0, 0] for episode in episodes}) == 10


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("mode", MODES)
def test_each_row_of_a_vector_env_is_an_episode(mode, device):
    model = REINFORCE("MultiInputPolicy", CoinEnv(mask_form="key"), seed=0)
    episodes = sample_episodes(model, CoinEnv(4, mode, device, "key"), 7, seed=3, options={"group_size": 2})
    instances = CoinEnv(4).reset(seed=3, options={"group_size": 2})[0][:, 1].tolist()
    assert [episode.observations["state"][0, 1] for episode in episodes] == (2 * instances)[:7]
    for episode in episodes:
        assert episode.actions.tolist() == [0] * (len(episode.actions) - 1) + [1]
        assert -episode.total_reward == episode.info["step"] == len(episode.rewards)
