"""VecEnvs that A2C trains on, although they implement little of the interface."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import supersuit
from gymnasium import spaces
from pettingzoo import ParallelEnv
from pettingzoo.classic import tictactoe_v3
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    SubprocVecEnv,
    VecEnv,
    VecEnvWrapper,
    VecExtractDictObs,
    VecFrameStack,
    VecMonitor,
    VecNormalize,
)

from sb3_reinforce import REINFORCE, evaluate_policy
from sb3_reinforce.rollout.limits import get_declared_episode_limit
from toys import BanditEnv, NoiseEnv, RandomMaskEnv, get_probabilities, get_state

ForkVecEnv = partial(SubprocVecEnv, start_method="fork")


class CueGame(ParallelEnv):
    """Each of two agents is paid for repeating its own cue, for 3 steps."""

    metadata, render_mode, possible_agents = {"name": "cue"}, None, ["a", "b"]

    def observation_space(self, agent):
        return spaces.Box(0, 1, (1,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.t = list(self.possible_agents), 0
        return self.sample_cues(), {agent: {} for agent in self.agents}

    def sample_cues(self):
        self.cues = {agent: np.random.randint(2, size=1).astype(np.float32) for agent in self.agents}
        return self.cues

    def step(self, actions):
        self.t += 1
        rewards = {agent: float(actions[agent] == self.cues[agent][0]) for agent in self.agents}
        ends, truncations = (dict.fromkeys(self.agents, flag) for flag in (self.t == 3, False))
        return self.sample_cues(), rewards, ends, truncations, {agent: {} for agent in self.agents}


@pytest.mark.parametrize("wrap", [lambda env: env, VecMonitor])
def test_supersuits_adapter_trains(wrap):
    np.random.seed(0)
    env = supersuit.pettingzoo_env_to_vec_env_v1(CueGame())
    env = wrap(supersuit.concat_vec_envs_v1(env, 2, base_class="stable_baselines3"))
    model = REINFORCE("MlpPolicy", env, n_steps=24).learn(3000, lambda *_: True)
    assert evaluate_policy(model, env, 20, warn=False)[0] == 3


class StubVecEnv(VecEnv):
    """Forwards `reset` and `step`. Its attribute methods return what `stub` does."""

    def __init__(self, env, stub, dtype=None):
        self.env, self.stub, self.dtype = env, stub, dtype
        super().__init__(env.num_envs, env.observation_space, env.action_space)

    def reset(self):
        self.env.seed(0)
        return np.asarray(self.env.reset(), self.dtype)

    def step_async(self, actions):
        self.env.step_async(actions)

    def step_wait(self):
        observations, *rest = self.env.step_wait()
        return np.asarray(observations, self.dtype), *rest

    def get_attr(self, name, indices=None):
        return [None] * self.num_envs if name == "render_mode" else self.stub(self)

    def env_method(self, *args, **kwargs):
        return self.stub(self)

    set_attr = env_is_wrapped = close = env_method


def raise_not_implemented(env):
    raise NotImplementedError


STUBS = [raise_not_implemented, lambda env: None, lambda env: [None] * env.num_envs, lambda env: ["text"] * 2]


@pytest.mark.parametrize("stub", STUBS)
def test_stubbed_attribute_methods_change_nothing(stub):
    def train(stub):
        return REINFORCE("MlpPolicy", StubVecEnv(make_vec_env(NoiseEnv, 2), stub), n_steps=8, seed=0).learn(
            50
        )

    model = train(stub)
    assert (model.uses_masks, get_declared_episode_limit(model.env), model.n_updates > 1) == (False, 0, True)
    assert get_state(model) == get_state(train(lambda env: []))


def test_an_adapter_with_only_env_method_gives_its_masks():
    env = StubVecEnv(make_vec_env(NoiseEnv, 2), lambda env: None)
    env.env_method = lambda name: [np.array([0, 1, 0])] * 2
    assert set(REINFORCE("MlpPolicy", env, n_steps=8).learn(1).rollout_buffer.actions) == {1}


def test_a_wrapper_over_an_object_that_is_no_vec_env_trains():
    """EnvPool's adapter for SB3 has this form."""

    class Pool:
        def __init__(self):
            env = make_vec_env(NoiseEnv, 2)
            names = "num_envs", "observation_space", "action_space", "reset", "step_async", "step_wait"
            vars(self).update({name: getattr(env, name) for name in names})

    class Adapter(VecEnvWrapper):
        def reset(self):
            return self.venv.reset()

        def step_wait(self):
            return self.venv.step_wait()

    with pytest.warns(UserWarning, match="render_mode"):
        env = VecMonitor(Adapter(Pool()))
    assert REINFORCE("MlpPolicy", env, n_steps=8).learn(50, lambda *_: True).n_updates > 1


@pytest.mark.parametrize("policy", ["MlpPolicy", "LinearPolicy", "MlpLstmPolicy"])
def test_discrete_observations_may_be_floats(policy):
    def train(dtype):
        env = StubVecEnv(make_vec_env(partial(NoiseEnv, spaces.Discrete(4)), 2), STUBS[1], dtype)
        return get_state(REINFORCE(policy, env, n_steps=8, seed=0).learn(50))

    assert train(np.float32) == train(np.int64)


def test_a_text_key_that_a_wrapper_drops_may_come_from_other_processes():
    space = spaces.Dict(image=spaces.Box(0, 1, (3,)), mission=spaces.Text(9))
    env = VecExtractDictObs(ForkVecEnv([partial(NoiseEnv, space)] * 3), "image")
    model = REINFORCE("MlpPolicy", env, n_episodes=6, seed=0).learn(1)
    env.close()
    assert model.rollout_buffer.observations.shape == (model.num_timesteps, 3)


def test_a_spec_that_cannot_be_pickled_still_declares_its_time_limit():
    spec = gym.envs.registration.EnvSpec("Lambda-v0", lambda: BanditEnv([None]), max_episode_steps=30_000)
    env = ForkVecEnv([partial(gym.make, spec)])
    assert get_declared_episode_limit(env) == 30_000
    env.close()


class TicTacToe(gym.Env):
    """PettingZoo's game, with both seats as one agent. It fails on an illegal move."""

    def __init__(self):
        self.game = tictactoe_v3.raw_env()
        self.observation_space = self.game.observation_space("player_1")
        self.action_space = self.game.action_space("player_1")

    def reset(self, *, seed=None, options=None):
        self.game.reset(seed=seed)
        return self.game.last()[0], {}

    def step(self, action):
        assert self.game.last()[0]["action_mask"][action]
        self.game.step(int(action))
        return *self.game.last()[:4], {}


@pytest.mark.parametrize("policy", ["MultiInputPolicy", "MultiInputLstmPolicy"])
@pytest.mark.parametrize("wrap", [lambda env: env, VecNormalize, partial(VecFrameStack, n_stack=2)])
def test_the_mask_in_an_observation_is_used_in_training_and_by_predict(policy, wrap):
    env = wrap(make_vec_env(TicTacToe, 2))
    model = REINFORCE(policy, env, n_steps=30, seed=0).learn(200)
    assert model.rollout_buffer.action_masks.sum(1).tolist() == (9 - model.rollout_buffer.times).tolist()
    observations = env.reset()
    for _ in range(60):
        observations = env.step(model.predict(observations)[0])[0]


def test_predict_reads_the_mask_of_a_single_observation():
    model, observation = REINFORCE("MultiInputPolicy", TicTacToe(), seed=0), TicTacToe().reset()[0]
    observation["action_mask"] = np.eye(9, dtype=np.int8)[4]
    assert {int(model.predict(observation)[0]) for _ in range(20)} == {4}
    assert get_probabilities(model, observation).max() < 0.2


class PropertyMaskEnv(RandomMaskEnv):
    """The property raises an AttributeError before the first reset."""

    action_masks = property(RandomMaskEnv.action_masks)


class ArrayMaskEnv(RandomMaskEnv):
    action_masks = np.ones(3, bool)

    def sample_masks(self, result):
        result = super().sample_masks(result)
        self.action_masks = self.masks[0]
        return result


class UnpicklableMaskEnv(RandomMaskEnv):
    def __init__(self):
        super().__init__()
        self.callback = lambda: None


@pytest.mark.parametrize("env_class", [PropertyMaskEnv, ArrayMaskEnv, UnpicklableMaskEnv])
@pytest.mark.parametrize("vec_env_class", [DummyVecEnv, ForkVecEnv])
def test_action_masks_may_be_a_method_an_array_or_a_property(env_class, vec_env_class, tmp_path):
    env = vec_env_class([env_class] * 2)  # which fails on an invalid action
    REINFORCE("MlpPolicy", env, n_steps=20, seed=0).learn(100).save(tmp_path / "model")
    model = REINFORCE.load(tmp_path / "model", env).learn(50)
    env.close()
    assert model.uses_masks
    assert np.isfinite(evaluate_policy(model, env_class(), deterministic=False, warn=False)).all()


@pytest.mark.parametrize("dtype", [np.int64, np.uint8])
def test_a_box_of_integer_actions_gets_rounded_values_of_its_dtype(dtype):
    def compute_reward(env, action):
        assert action.dtype == dtype and action in env.action_space
        return -abs(int(action[0]) - 190)

    env = BanditEnv([1], reward=compute_reward)
    env.action_space = spaces.Box(0, 255, (1,), dtype)
    model = REINFORCE("MlpPolicy", env, n_steps=128, seed=0).learn(8000)
    assert compute_reward(env, model.predict(env.get_observation(), deterministic=True)[0]) > -15


@pytest.mark.parametrize("key", ["items", "keys", "training", "joint.angle"])
@pytest.mark.parametrize("policy", ["MultiInputPolicy", "MultiInputLstmPolicy"])
def test_any_key_of_a_dict_gives_the_same_model(key, policy):
    def train(key):
        space = spaces.Dict([(key, spaces.Box(0, 9, (2, 2))), ("z", spaces.Discrete(2))])
        return get_state(REINFORCE(policy, NoiseEnv(space), n_steps=8, seed=0).learn(30))

    assert train(key) == train("a")
