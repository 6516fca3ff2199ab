"""The tasks of the race."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import gymnasium as gym

from benchmarks import third_party_envs, user_envs


@dataclass
class Task:
    """
    An env with the policy that both sides train on it.

    :param make_env: A class or a function, or a ``partial`` of one, that returns the env
    :param n_eval_episodes: The number of evaluation episodes
    :param is_tuned: Whether the defaults were tuned on this task
    """

    make_env: Callable[[], gym.Env]
    n_eval_episodes: int
    is_tuned: bool = False
    policy: str = "MlpPolicy"
    policy_kwargs: dict = field(default_factory=dict)
    uses_masks: bool = False


TASKS = {
    "CartPole-v1": Task(partial(gym.make, "CartPole-v1"), 50, is_tuned=True),
    "Acrobot-v1": Task(partial(gym.make, "Acrobot-v1"), 50, is_tuned=True),
    "Pendulum-v1": Task(partial(gym.make, "Pendulum-v1"), 100, is_tuned=True),
    "LunarLander-v3": Task(partial(gym.make, "LunarLander-v3"), 50, is_tuned=True),
    "BipedalWalker-v3": Task(partial(gym.make, "BipedalWalker-v3"), 10, is_tuned=True),
    "Hopper-v5": Task(partial(gym.make, "Hopper-v5"), 20, is_tuned=True),
    "HalfCheetah-v5": Task(partial(gym.make, "HalfCheetah-v5"), 10, is_tuned=True),
    "FrozenLake8x8-v1": Task(partial(gym.make, "FrozenLake8x8-v1"), 400, is_tuned=True),
    "RepeatPreviousEasy": Task(
        partial(gym.make, "popgym:popgym-RepeatPreviousEasy-v0"), 50, is_tuned=True, policy="MlpLstmPolicy"
    ),
    "Catch": Task(user_envs.Catch, 400, is_tuned=True, policy="CnnPolicy"),
    "Tank": Task(user_envs.Tank, 200, is_tuned=True),
    "LunarLander-256x256": Task(
        partial(gym.make, "LunarLander-v3"), 50, policy_kwargs={"net_arch": [256, 256]}
    ),
    "MiniGrid-DoorKey-5x5-v0": Task(partial(third_party_envs.make_minigrid, "MiniGrid-DoorKey-5x5-v0"), 30),
    "Heating": Task(user_envs.Heating, 200),
    "Scheduling": Task(user_envs.Scheduling, 1000, uses_masks=True),
    "Inventory": Task(user_envs.Inventory, 400),
    "MinAtar-Breakout": Task(partial(third_party_envs.make_minatar, "breakout"), 100),
    "MinAtar-SpaceInvaders": Task(partial(third_party_envs.make_minatar, "space_invaders"), 100),
    "InvManagementLostSales": Task(third_party_envs.make_supply_chain, 200),
    "AnyTrading-Stocks": Task(third_party_envs.make_stock_trading, 100),
    "JSSEnv-ta01": Task(third_party_envs.JobShop, 30, uses_masks=True),
    "MPE-Simple": Task(partial(third_party_envs.CentralizedParticles, "simple_v3"), 100),
    "MPE-SpeakerListener": Task(
        partial(third_party_envs.CentralizedParticles, "simple_speaker_listener_v4"), 100
    ),
    "HigherLowerEasy": Task(partial(gym.make, "popgym:popgym-HigherLowerEasy-v0"), 200),
}
