"""
Estimators of the policy gradient: the return that each step is credited with, and the loss.

A batch is a flat array of steps, episode after episode. The gradient of a loss is minus the estimate.
"""

import numpy as np
import torch as th
from gymnasium import spaces

from sb3_reinforce.batch import EpisodeBatch
from sb3_reinforce.checks import suggest_name
from sb3_reinforce.policies.evaluator import Chunk


def compute_reward_to_go(rewards: np.ndarray, lengths: np.ndarray, gamma: float) -> np.ndarray:
    """Return G_t = Σ_{k≥t} γ^(k−t) r_k, to the end of each step's episode."""
    returns = rewards.astype(np.float64)
    # G_t = r_t + γ G_{t+1}, unrolled by doubling: log2(T) array operations in place of T Python ones.
    discounts = np.full(len(returns), float(gamma))
    discounts[lengths.cumsum() - 1] = 0
    span, max_length = 1, lengths.max()
    while span < max_length:
        returns[:-span] += discounts[:-span] * returns[span:]
        discounts[:-span] *= discounts[span:]
        span *= 2
    return returns


class Estimator:
    """
    REINFORCE with the reward to go. A subclass overrides what differs.

    :cvar needs_all_log_probs: Whether the loss reads ``chunk.all_log_probs``
    :cvar needs_action_values: Whether the value head learns q̂(s, a), in place of a baseline
    """

    needs_all_log_probs = needs_action_values = False

    def check(self, action_space: spaces.Space, discount_gradient: bool) -> None:
        """
        Raise a ValueError for settings that this estimator doesn't support.

        :param action_space: The model's action space
        :param discount_gradient: The model's setting of that name
        """

    def returns(self, batch: EpisodeBatch, gamma: float) -> np.ndarray:
        """
        Compute the return that each step is credited with.

        :param batch: The episodes
        :param gamma: The discount factor
        :return: w_t of every step
        """
        return compute_reward_to_go(batch.rewards, batch.episode_lengths, gamma)

    def advantages(self, chunk: Chunk, errors: np.ndarray) -> np.ndarray:
        """
        Compute the advantages, which are then normalised and passed to `loss`.

        :param chunk: Some steps of the batch
        :param errors: w_t − b(s_t) of these steps
        :return: An array with the steps along the last axis
        """
        return errors

    def loss(self, chunk: Chunk, weights: np.ndarray) -> th.Tensor:
        """
        Compute the loss whose gradient is minus the estimate.

        :param chunk: Some steps of the batch
        :param weights: Their advantages, normalised and multiplied by c_t
        :return: −Σ_t weight_t · log π(a_t | s_t)
        """
        return -th.dot(chunk.tensor(weights), chunk.log_probs)


class Trajectory(Estimator):
    """Credits every step with its episode's whole return, G_0."""

    def check(self, action_space: spaces.Space, discount_gradient: bool) -> None:
        if discount_gradient:
            raise ValueError(
                "estimator='trajectory' already includes the discounts: leave discount_gradient at False, "
                "or use estimator='reward_to_go'"
            )

    def returns(self, batch: EpisodeBatch, gamma: float) -> np.ndarray:
        return super().returns(batch, gamma)[batch.first_steps].repeat(batch.episode_lengths)


class AllActions(Estimator):
    """Sums q̂(s_t, a) ∇π(a | s_t) over the actions, where the others use the one that was taken."""

    needs_all_log_probs = needs_action_values = True

    def check(self, action_space: spaces.Space, discount_gradient: bool) -> None:
        if not isinstance(action_space, spaces.Discrete):
            raise ValueError(
                f"estimator='all_actions' sums over Discrete actions, not over {action_space}: "
                "use estimator='reward_to_go'"
            )

    def advantages(self, chunk: Chunk, errors: np.ndarray) -> np.ndarray:
        # The mean over the actions cancels in the gradient, but would cost precision.
        action_values = chunk.values.detach().cpu().numpy().astype(np.float64).T
        return action_values - action_values.mean(0)

    def loss(self, chunk: Chunk, weights: np.ndarray) -> th.Tensor:
        """Return −Σ_t Σ_a weight_{a,t} · π(a | s_t)."""
        return -(chunk.tensor(weights.T) * chunk.all_log_probs.exp()).sum()


ESTIMATORS = {"reward_to_go": Estimator(), "trajectory": Trajectory(), "all_actions": AllActions()}


def get_estimator(estimator: str | Estimator) -> Estimator:
    if isinstance(estimator, Estimator):
        return estimator
    if estimator not in ESTIMATORS:
        raise ValueError(f"Unknown estimator {estimator!r}. {suggest_name(estimator, ESTIMATORS)}")
    return ESTIMATORS[estimator]
