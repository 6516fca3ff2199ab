"""Tiny envs with known answers, and helpers that several test files share."""

import copy
import itertools

import gymnasium as gym
import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import KVWriter, Logger
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnvWrapper
from torch.utils._pytree import tree_leaves

# With these settings, a parameter's gradient is minus the design's formula and nothing else.
UNSCALED = {"normalize_advantage": False, "max_grad_norm": None}


class ScriptedEnv(gym.Env):
    """Episodes of the given lengths, in a cycle. It observes (name, episode, step), and pays `reward`."""

    observation_space = spaces.Box(-np.inf, np.inf, (3,), np.float32)
    action_space = spaces.Discrete(2)

    def __init__(
        self, lengths=(3,), name=0, reward=lambda env, action: 1.0, end=(True, False), in_place=False
    ):
        self.lengths, self.name, self.reward, self.end, self.in_place = lengths, name, reward, end, in_place
        self.episode = self.t = self.resets = self.steps = 0
        self.array = np.zeros(3, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episode += self.t > 0
        self.t = 0
        self.resets += 1
        return self.get_observation(), {}

    def step(self, action):
        if self.t == 0:
            self.first_action = action
        self.t += 1
        self.steps += 1
        self.last = self.t == self.lengths[self.episode % len(self.lengths)]
        return (
            self.get_observation(),
            self.reward(self, action),
            *(self.end if self.last else (False, False)),
            {},
        )

    def get_observation(self):
        self.array[:] = self.name, self.episode, self.t
        return self.array if self.in_place else self.array.copy()


class BanditEnv(ScriptedEnv):
    """The same, with nothing to see but the step."""

    def get_observation(self):
        return np.array([1, 0, self.t], np.float32)


class NoiseEnv(gym.Env):
    """Random observations and rewards in any spaces, for 2 to 6 steps."""

    def __init__(self, observation_space=None, action_space=None):
        self.observation_space = copy.deepcopy(observation_space or spaces.Box(-1, 1, (3,)))
        self.action_space = copy.deepcopy(action_space or spaces.Discrete(3))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.observation_space.seed(seed)
        self.left = self.np_random.integers(2, 7)
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(np.asarray(action, self.action_space.dtype)[()])
        self.left -= 1
        return self.observation_space.sample(), self.np_random.normal(), bool(self.left == 0), False, {}


class RandomMaskEnv(NoiseEnv):
    """Allows one or two random options of each choice, and fails on any other."""

    def __init__(self, observation_space=None, action_space=None, sizes=(3,)):
        super().__init__(observation_space, action_space)
        self.sizes = sizes

    def reset(self, **kwargs):
        return self.sample_masks(super().reset(**kwargs))

    def step(self, action):
        assert all(mask[int(option)] for mask, option in zip(self.masks, np.atleast_1d(action), strict=True))
        return self.sample_masks(super().step(action))

    def sample_masks(self, result):
        self.masks = [np.isin(range(size), self.np_random.integers(size, size=2)) for size in self.sizes]
        return result

    def action_masks(self):
        return np.concatenate(self.masks)


class RecallEnv(BanditEnv):
    """Shows a cue at the start, and pays for repeating it at the end."""

    def __init__(self):
        super().__init__([5], reward=lambda env, action: env.last and action == env.cue)

    def get_observation(self):
        if self.t == 0:
            self.cue = self.np_random.integers(2)
        return np.array([(2 * self.cue - 1) * (self.t == 0), 0, self.t / 5], np.float32)


class UndeclaredWrapper(VecEnvWrapper):
    """A wrapper that does nothing, but under which envs can't be inactive."""

    def reset(self):
        return self.venv.reset()

    def step_wait(self):
        return self.venv.step_wait()


def make_dummy_vec_env(*envs):
    return DummyVecEnv([lambda env=env: env for env in envs])


class BatchRecorder(BaseCallback):
    """Keeps each batch and its gradients, and stops after `count` updates."""

    handles_inactive_envs = True

    def __init__(self, count):
        super().__init__()
        self.count, self.batches, self.gradients = count, [], []

    def _on_rollout_end(self):
        self.batches.append(copy.copy(self.model.rollout_buffer))

    def _on_rollout_start(self):
        if self.batches:
            parameters = self.model.policy.named_parameters()
            self.gradients.append({name: p.grad.clone() for name, p in parameters if p.grad is not None})

    def _on_step(self):
        return len(self.batches) < self.count


def run_updates(model, count=1):
    recorder = BatchRecorder(count)
    model.learn(10**12, recorder)
    return recorder


class LogRecorder(KVWriter):
    def __init__(self, model):
        self.rows = []
        model.set_logger(Logger(None, [self]))

    def write(self, key_values, key_excluded, step=0):
        self.rows.append(dict(key_values))

    def __getitem__(self, key):
        return [row[key] for row in self.rows if key in row]


def get_weights(model):
    return model.policy.parameters_to_vector()


def get_state(model):
    """Return everything that an update changes, as one flat list."""
    parameters = model.get_parameters()
    optimizer = [
        value
        for _, entry in sorted(parameters.pop("policy.optimizer")["state"].items())
        for value in entry.values()
    ]
    tensors = [leaf for leaf in tree_leaves([parameters, optimizer]) if leaf is not None]
    return [
        *itertools.chain(*(th.as_tensor(tensor).flatten().tolist() for tensor in tensors)),
        model.n_updates,
    ]


def get_probabilities(model, observation):
    with th.no_grad():
        distribution = model.policy.get_distribution(model.policy.obs_to_tensor(observation)[0])
    return distribution.distribution.probs[0].cpu().numpy()


def perturb_weights(model, scale=0.3):
    """Move the weights off their near-uniform start."""
    for parameter in model.policy.parameters():
        parameter.data += scale * th.randn_like(parameter) / max(1, parameter[0].numel()) ** 0.5
    return model
