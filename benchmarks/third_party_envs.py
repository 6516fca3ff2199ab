"""
The race's envs from PyPI, which no default is tuned on.

An adapter only brings an env to Gymnasium's single-agent interface, or bounds the length of its episodes.
"""

from importlib import import_module
from importlib.resources import files

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import DtypeObservation, FlattenObservation, TimeLimit, TransformAction


def make_minatar(game):
    """Return a MinAtar game with its minimal action set, and flat observations for an MLP."""
    from minatar.gym import BaseEnv

    env = FlattenObservation(BaseEnv(game, use_minimal_action_set=True))
    return TimeLimit(DtypeObservation(env, np.float32), 1000)


def make_supply_chain():
    """Return a multi-echelon inventory problem, with its integer orders as a float Box, which PPO needs."""
    from or_gym_inventory import InvManagementLostSalesEnv

    env = DtypeObservation(InvManagementLostSalesEnv(), np.float32)
    orders = spaces.Box(env.action_space.low.astype(np.float32), env.action_space.high.astype(np.float32))
    return TransformAction(env, lambda action: np.rint(action).astype(np.int64), orders)


def make_stock_trading():
    """Return gym-anytrading's stock market, on the first 250 trading days of its data."""
    return gym.make("gym_anytrading:stocks-v0", window_size=10, frame_bound=(10, 260))


class JobShop(gym.Env):
    """JSSEnv on Taillard's instance ta01, of 15 jobs and 15 machines. Its `reset` predates Gymnasium."""

    def __init__(self):
        from JSSEnv.envs import JssEnv

        self.env = JssEnv({"instance_path": files("JSSEnv.envs") / "instances" / "ta01"})
        self.action_space = self.env.action_space
        self.observation_space = spaces.Box(-np.inf, np.inf, self.env.observation_space["real_obs"].shape)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.env.reset()["real_obs"].astype(np.float32), {}

    def step(self, action):
        observation, *outcome = self.env.step(int(action))
        return observation["real_obs"].astype(np.float32), *outcome

    def action_masks(self):
        return self.env.legal_actions.copy()


class CentralizedParticles(gym.Env):
    """A cooperative MPE scenario with continuous actions, in which one policy controls all agents."""

    def __init__(self, scenario):
        module = import_module(f"mpe2.{scenario}")
        self.env = module.parallel_env(continuous_actions=True)
        agents = self.env.possible_agents
        self.joint_action_space = spaces.Dict({agent: self.env.action_space(agent) for agent in agents})
        self.action_space = spaces.flatten_space(self.joint_action_space)
        self.observation_space = spaces.flatten_space(spaces.Tuple(map(self.env.observation_space, agents)))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.concatenate(list(self.env.reset(seed=seed)[0].values())), {}

    def step(self, action):
        *results, _ = self.env.step(spaces.unflatten(self.joint_action_space, action))
        observations, rewards, terminated, truncated = (list(result.values()) for result in results)
        return np.concatenate(observations), float(np.mean(rewards)), all(terminated), all(truncated), {}


def make_minigrid(env_id):
    """Return a MiniGrid task with flat observations."""
    from minigrid.wrappers import FlatObsWrapper

    return FlatObsWrapper(gym.make(env_id))
