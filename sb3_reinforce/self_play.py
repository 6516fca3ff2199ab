"""What training does differently on the games of `make_self_play_env`."""

from collections import deque
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import DummyVecEnv, VecCheckNan, VecMonitor, VecTransposeImage

from sb3_reinforce.batch import EpisodeBatch
from sb3_reinforce.optim.schedule import get_annealing_factor
from sb3_reinforce.sampling import sample_episodes
from sb3_reinforce.soap import SOAP
from sb3_reinforce.update.bonuses import Bonus, Entropy, LogBarrier
from sb3_reinforce.vec_env.attributes import split_wrappers
from sb3_reinforce.vec_env.self_play import REWARDS_KEY, SEATS_KEY, WINDOW_GAMES, SelfPlayEnv

SEATLESS_WRAPPERS = VecCheckNan, VecMonitor, VecTransposeImage  # they keep nothing from one turn for the next
GAMES_PER_EVALUATION_GAME = 30
MAGNET_COEF = 0.4  # in stds of the advantages
MAGNET_RATE = 0.02  # per update
BONUS_COEF, MIN_BONUS_FRACTION = 0.2, 0.02


def find_game(env: Any) -> SelfPlayEnv | None:
    """Return the first game of `env` if it comes from `make_self_play_env`."""
    base = split_wrappers(env)[1]
    game = base.envs[0].unwrapped if isinstance(base, DummyVecEnv) else None
    return game if isinstance(game, SelfPlayEnv) else None


class SelfPlay:
    """
    Splits games into the players' episodes, regularises the policy, and tracks it against random players.

    Plain gradients circle around an equilibrium. A KL penalty towards a moving average of the policy, the
    magnet of Sokota et al. (2023), damps that without moving the equilibrium.
    """

    def __init__(self, model: Any, game: SelfPlayEnv) -> None:
        if model.policy_adapter.make_state(1) is not None:
            raise ValueError(
                "Self-play can't use an LSTM, whose state would pass from one player to the next"
            )
        if model.group_size > 1:
            raise ValueError("Self-play can't use group_size: leave it at 1")
        for wrapper in split_wrappers(model.env)[0]:
            if type(wrapper) not in SEATLESS_WRAPPERS:
                raise ValueError(
                    f"Self-play can't use {type(wrapper).__name__}, since consecutive steps belong to "
                    "different players. Wrap the PettingZoo env instead"
                )
        is_soap = isinstance(model.policy.optimizer, SOAP)
        for group in model.policy.optimizer.param_groups:
            if model.config.auto_learning_rate and is_soap and "baseline" not in group:
                group["betas"] = 0.0, group["betas"][1]  # momentum would widen the circles
        self._model, self._game_count = model, 0
        self._evaluation_env = DummyVecEnv([lambda: SelfPlayEnv(game.env_fn, against_random=True)])
        self._evaluation_env.seed(int(game.np_random.integers(2**31)))
        self._returns: deque[float] = deque(maxlen=WINDOW_GAMES)

    def split_games(self, batch: EpisodeBatch, infos: list[dict[str, Any]]) -> None:
        """Replace each game of `batch`, whose last step has an entry of `infos`, by its players' episodes."""
        seats, batch.rewards = (
            np.concatenate([info[key] for info in infos]) for key in (SEATS_KEY, REWARDS_KEY)
        )
        batch.split_episodes(seats)

    def get_magnet_coef(self) -> float:
        """Return the KL penalty's weight, in reward units."""
        return MAGNET_COEF * self._model.learner_state.advantage_scaler.get().std

    def move_magnet(self) -> None:
        """Move the model's own copy of the policy towards the policy. A given reference stays as it is."""
        if (magnet := self._model.initial_policy) is not None:
            tensors = zip(magnet.state_dict().values(), self._model.policy.state_dict().values(), strict=True)
            for average, current in tensors:
                if average.is_floating_point():
                    # An infinite clip would interpolate to NaN.
                    average.copy_(average.lerp(current, MAGNET_RATE).where(average != current, current))

    def make_bonus(self, remaining_fraction: float) -> Bonus:
        """Return a bonus that keeps every move in play, so that the policy also learns to answer bad ones."""
        coef = (
            BONUS_COEF
            * get_annealing_factor(self._model.n_updates)
            * max(MIN_BONUS_FRACTION, remaining_fraction)
        )
        has_logits = (
            isinstance(self._model.action_space, spaces.Discrete)
            and self._model.policy_adapter.has_standard_evaluation
        )
        return LogBarrier(coef) if has_logits else Entropy(coef)

    def record_evaluation(self, game_count: int) -> None:
        """Play games against random players, in proportion to `game_count`, and log their mean."""
        count, self._game_count = divmod(self._game_count + game_count, GAMES_PER_EVALUATION_GAME)
        if count or not self._returns:
            episodes = sample_episodes(self._model, self._evaluation_env, max(1, count))
            self._returns.extend(episode.total_reward for episode in episodes)
        self._model.logger.record("rollout/return_vs_random", np.mean(self._returns))

    def close(self) -> None:
        self._evaluation_env.close()
