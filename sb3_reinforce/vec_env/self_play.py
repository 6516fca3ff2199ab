"""PettingZoo's turn-based games as envs in which one policy plays every seat."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecEnv

from sb3_reinforce.checks import check_integer
from sb3_reinforce.masks import MASK_KEY

SEATS_KEY, REWARDS_KEY = "turn_seats", "turn_rewards"
WINDOW_GAMES = 100


def make_self_play_env(env_fn: Callable[[], Any], n_envs: int, seed: int | None = None) -> VecEnv:
    """
    Create games in which `REINFORCE` plays every seat. Each player's own turns are one episode.

    :param env_fn: A function that returns a new PettingZoo ``AECEnv``
    :param n_envs: The number of games that run side by side
    :param seed: Game i gets ``seed + i`` at the first reset
    :return: A monitored VecEnv, whose step is a turn of whichever player is to move
    """
    if not callable(env_fn):
        raise TypeError(
            f"env_fn must be a function that returns an AECEnv, such as tictactoe_v3.env, not {env_fn!r}"
        )
    seed = None if seed is None else check_integer("seed", seed, low=0)
    return make_vec_env(lambda: SelfPlayEnv(env_fn), check_integer("n_envs", n_envs), seed)


class SelfPlayEnv(gym.Env):
    """
    The last step pays the first seat's return. Its info has the seat of each turn, the reward that this seat
    collected from that turn to its next, and each seat's return.

    :param env_fn: Returns the game
    :param against_random: The policy plays one seat, another in each game, and the last step pays that seat's
        return. The other seats take random valid actions
    """

    def __init__(self, env_fn: Callable[[], Any], against_random: bool = False) -> None:
        from pettingzoo import AECEnv

        self.env_fn, self.game, self._against_random = env_fn, env_fn(), against_random
        if not isinstance(game := self.game, AECEnv):
            raise TypeError(
                f"env_fn must return a PettingZoo AECEnv, not a {type(game).__name__}. "
                "pettingzoo.utils.parallel_to_aec converts a ParallelEnv"
            )
        self.seats = {agent: seat for seat, agent in enumerate(game.possible_agents)}
        first = game.possible_agents[0]
        self.observation_space, self.action_space = game.observation_space(first), game.action_space(first)
        for agent in self.seats:
            own = game.observation_space(agent), game.action_space(agent)
            if own != (expected := (self.observation_space, self.action_space)):
                raise ValueError(
                    f"One policy can't play every seat: {agent!r} has the spaces {own}, and {first!r} has "
                    f"{expected}. Make them equal, for instance with SuperSuit's padding wrappers"
                )
        self.logged_info = {f"{agent}_return": WINDOW_GAMES for agent in self.seats}
        self._scored_seat = 0
        self.reset()
        if MASK_KEY in self._info:
            self.action_masks = self._get_info_mask

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        while True:  # a game may end before the policy's first turn
            self.game.reset(seed=seed, options=options)
            self._scored_seat, seed = (self._scored_seat + self._against_random) % len(self.seats), None
            self._turn_seats: list[int] = []
            self._turn_rewards: list[float] = []
            self._last_turns: dict[int, int] = {}
            self._returns = [0.0] * len(self.seats)
            if self._advance():
                return self._observation, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._take_turn(int(action) if isinstance(self.action_space, spaces.Discrete) else action)
        if self._advance():
            return self._observation, 0.0, False, False, {}
        info = dict(zip(self.logged_info, self._returns, strict=True))
        turns = {SEATS_KEY: np.array(self._turn_seats), REWARDS_KEY: np.array(self._turn_rewards, np.float32)}
        reward = self._returns[self._scored_seat]
        return self._observation, reward, not self._is_truncated, self._is_truncated, info | turns

    def close(self) -> None:
        self.game.close()

    def _get_info_mask(self) -> np.ndarray:
        return self._info[MASK_KEY]

    def _take_turn(self, action: Any) -> None:
        self._last_turns[self._seat] = len(self._turn_seats)
        self._turn_seats.append(self._seat)
        self._turn_rewards.append(0.0)
        self.game.step(action)

    def _advance(self) -> bool:
        """Collect rewards up to the policy's next turn, and return False if the game ends first."""
        while self.game.agents:
            agent = self.game.agent_selection
            _, reward, terminated, truncated, info = self.game.last(observe=False)
            self._seat, self._is_truncated = self.seats[agent], bool(truncated and not terminated)
            self._returns[self._seat] += float(reward)
            if self._seat in self._last_turns:
                self._turn_rewards[self._last_turns[self._seat]] += float(reward)
            if terminated or truncated:
                self.game.step(None)
                continue
            self._observation, self._info = self.game.observe(agent), info
            if not self._against_random or self._seat == self._scored_seat:
                return True
            self._take_turn(self._sample_action())
        return False

    def _sample_action(self) -> Any:
        mask = (self._observation if isinstance(self._observation, dict) else {}).get(
            MASK_KEY, self._info.get(MASK_KEY)
        )
        if mask is not None and isinstance(self.action_space, spaces.Discrete):
            return int(self.np_random.choice(np.flatnonzero(mask)))
        self.action_space.seed(int(self.np_random.integers(2**31)))
        return self.action_space.sample()
