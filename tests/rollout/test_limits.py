"""A batch's memory is bounded, and a refusal leaves the model as it was."""

import tracemalloc

import numpy as np
import psutil
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env

from sb3_reinforce import REINFORCE, arrays, make_batched_env, memory
from sb3_reinforce.inference.actor import make_fastest_actor
from sb3_reinforce.policies.adapter import ActorCriticAdapter
from sb3_reinforce.policies.evaluator import PolicyEvaluator
from sb3_reinforce.rollout import limits
from sb3_reinforce.soap import SOAP
from toys import BanditEnv, NoiseEnv, get_state, get_weights


class Wide(BanditEnv):
    observation_space = spaces.Box(0, 1, (100_000,))

    def get_observation(self):
        return np.full(100_000, self.t % 2, np.float32)


def test_noise_and_chunks_do_not_grow_with_the_actions():
    model = REINFORCE("MlpPolicy", NoiseEnv(None, spaces.Discrete(4672)))
    policy = ActorCriticAdapter(model.policy)
    tracemalloc.start()
    make_fastest_actor(policy, 1000).act(np.zeros((1000, 3), np.float32), np.ones(1000, bool), None, None)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * 8 * 1000 * 4672  # one step's logits, noise and their sum
    assert PolicyEvaluator(policy, model.rollout_buffer, True, True).chunk_steps * 4672 <= 2**21


def test_soap_trains_on_100_000_inputs():
    kwargs = {"net_arch": [4], "optimizer_class": SOAP}
    model = REINFORCE("MlpPolicy", Wide([3], reward=lambda _, a: a), n_steps=6, policy_kwargs=kwargs, seed=0)
    before = get_weights(model)
    assert not np.array_equal(get_weights(model.learn(20)), before)
    assert len(get_state(model)) < 9 * len(before)


@pytest.mark.parametrize(
    ("n_envs", "length", "n_steps", "max_steps"), [(4, 10_000, 1, 700), (1, None, 1, 700), (4, 2, 200, 0)]
)
def test_a_batch_beyond_half_of_the_memory_is_refused(monkeypatch, n_envs, length, n_steps, max_steps):
    monkeypatch.setattr(memory, "get_memory_per_rank", lambda: 400e6)
    env = make_vec_env(lambda: Wide([length]), n_envs)
    model = REINFORCE("MlpPolicy", env, n_steps=n_steps, policy_kwargs={"net_arch": []})
    before = get_state(model)
    with pytest.raises(RuntimeError, match=r"over 0\.2 GB.*fewer envs.*TimeLimit"):
        model.learn(1)
    assert (get_state(model), model.rollout_buffer._blocks) == (before, [])
    assert model.num_timesteps <= max_steps


@pytest.mark.parametrize("where", ["buffer", "update"])
def test_running_out_of_memory_is_a_refusal(monkeypatch, where):
    model = REINFORCE("MlpPolicy", make_vec_env(NoiseEnv, 2), n_steps=8, seed=0).learn(50)
    before = get_state(model)
    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="fewer envs"):
        if where == "buffer":
            patch.setattr(arrays, "allocate_rows", lambda *_: np.empty(2**50))
        else:
            patch.setattr(PolicyEvaluator, "update_running_statistics", lambda _: th.empty(2**50))
        model.learn(1)
    assert get_state(model)[:-1] == before[:-1]
    assert model.learn(1).n_updates == before[-1] + 1


@pytest.mark.parametrize("make", [make_vec_env, make_batched_env])
def test_a_maze_declares_its_limit(make):
    assert limits.get_declared_episode_limit(make("Maze-v0", 2)) == 10_000


@pytest.mark.parametrize(
    ("cgroups", "files", "expected"),
    [
        ("0::/", {"memory.max": "300000000"}, 3e8),
        ("0::/jobs/7", {"jobs/memory.max": "200000000", "jobs/7/memory.max": "max"}, 2e8),
        ("5:cpu,cpuacct:/docker/a\n4:memory:/docker/a", {"memory/memory.limit_in_bytes": "100000000"}, 1e8),
        ("0::/", {"memory.max": "max"}, psutil.virtual_memory().total),
    ],
)
def test_a_containers_memory_limit_counts(cgroups, files, expected, tmp_path, monkeypatch):
    for name, text in {**files, "cgroup": cgroups}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(memory, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(memory, "PROCESS_CGROUPS", tmp_path / "cgroup")
    assert memory.get_memory_per_rank.__wrapped__() == expected
