"""A vector env as users write them, in every array type and autoreset mode."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from gymnasium.vector import AutoresetMode

MODES = [*AutoresetMode, None]
CUDA = pytest.param("cuda", marks=pytest.mark.skipif(not th.cuda.is_available(), reason="needs a GPU"))
DEVICES = [None, "cpu", CUDA]


class CoinEnv(gym.vector.VectorEnv):
    """
    Each step costs 1, and action 1 ends the episode. The observation is the step and a random instance.

    Action 2 is valid only after an episode's end. It overwrites the arrays that it has returned. A finished
    row that it doesn't reset pays −1000 and stays terminated.

    :param device: The device of its tensors, or None for arrays
    :param mask_form: None for two actions without masks, ``"key"`` or ``"method"``
    """

    def __init__(self, num_envs=8, mode=None, device=None, mask_form=None, limit=np.inf):
        self.num_envs, self.mode, self.device, self.mask_form = num_envs, mode, device, mask_form
        self.metadata, self.limit = {"autoreset_mode": mode} if mode else {}, limit
        self.single_action_space = spaces.Discrete(3 if mask_form else 2)
        self.single_observation_space = spaces.Box(0, np.inf, (2,))
        if mask_form == "key":
            self.single_observation_space = spaces.Dict(
                state=self.single_observation_space, action_mask=spaces.MultiBinary(3)
            )
        if mask_form == "method":
            self.action_masks = lambda: self.convert(self.get_masks())
        self.state, self.has_ended = np.zeros((num_envs, 2), np.float32), np.zeros(num_envs, bool)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        options = options or {}
        rows = (
            options["reset_mask"] if self.mode is AutoresetMode.DISABLED and "reset_mask" in options else None
        )
        self.reset_rows(slice(None) if rows is None else self.read(rows), options.get("group_size", 1))
        return self.get_observations(), {}

    def step(self, actions):
        actions, had_ended = self.read(actions), self.has_ended.copy()
        assert self.get_masks()[range(self.num_envs), actions].all() or not self.mask_form
        assert not (self.mode is AutoresetMode.DISABLED and had_ended.any())
        self.state[:, 0] += 1
        rewards, terminated = np.where(had_ended, -1000.0, -1.0), had_ended | (actions == 1)
        truncated = self.state[:, 0] == self.limit
        self.has_ended, info = terminated | truncated, {"step": self.convert(self.state[:, 0].copy())}
        if self.mode is AutoresetMode.NEXT_STEP:
            rewards[had_ended] = terminated[had_ended] = truncated[had_ended] = 0
            self.reset_rows(had_ended)
        if self.mode is AutoresetMode.SAME_STEP:
            self.state, final_observations = self.state.copy(), self.get_observations()
            info = {"final_observation": final_observations, "final_info": info} | info
            self.state = self.state.copy()
            self.reset_rows(self.has_ended.copy())
        return self.get_observations(), *map(self.convert, (rewards, terminated, truncated)), info

    def reset_rows(self, rows, group_size=1):
        instances = self.np_random.random(self.num_envs // group_size).repeat(group_size)
        self.state[rows], self.has_ended[rows] = np.c_[0 * instances, instances][rows], False

    def get_masks(self):
        return self.has_ended[:, None] == (np.arange(3) == 2)

    def get_observations(self):
        if self.mask_form == "key":
            return {"state": self.convert(self.state), "action_mask": self.convert(self.get_masks())}
        return self.convert(self.state)

    def convert(self, values):
        return values if self.device is None else th.as_tensor(values, device=self.device)

    def read(self, values):
        assert values.device.type == self.device if self.device else isinstance(values, np.ndarray)
        return values.cpu().numpy() if self.device else values
