"""Terms that are added to the objective at every step, to keep the policy exploring."""

from collections.abc import Iterable

import torch as th
from gymnasium import spaces
from stable_baselines3.common.type_aliases import Schedule

from sb3_reinforce.policies.action_range import ActionRange
from sb3_reinforce.policies.evaluator import Chunk


class Bonus:
    """
    A term of the objective, which is summed over the steps and divided by B.

    :param coef: The bonus's weight, or a function of the progress remaining
    :cvar needs_all_log_probs: Whether `values` reads ``chunk.all_log_probs``
    """

    needs_all_log_probs = False

    def __init__(self, coef: float | Schedule) -> None:
        self.coef = coef

    def check(self, action_space: spaces.Space) -> None:
        """
        Raise a ValueError for actions that this bonus doesn't support.

        :param action_space: The model's action space
        """

    def values(self, chunk: Chunk) -> th.Tensor:
        """
        Compute the bonus.

        :param chunk: Some steps of the batch
        :return: A value for each step, with a gradient
        """
        raise NotImplementedError


class Entropy(Bonus):
    def values(self, chunk: Chunk) -> th.Tensor:
        return chunk.entropy


class LogBarrier(Bonus):
    """
    mean_a log π(a | s_t), over the valid actions.

    The entropy's gradient vanishes as an action's probability nears 0. This one's doesn't.
    """

    needs_all_log_probs = True

    def check(self, action_space: spaces.Space) -> None:
        if not isinstance(action_space, spaces.Discrete):
            raise ValueError(
                f"barrier_coef sums over Discrete actions, not over {action_space}: use ent_coef instead"
            )

    def values(self, chunk: Chunk) -> th.Tensor:
        if chunk.batch.action_masks is None:
            return chunk.all_log_probs.mean(1)
        valid = chunk.tensor(chunk.batch.action_masks[chunk.rows])
        return (chunk.all_log_probs * valid).sum(1) / valid.sum(1)


class BoundsPenalty(Bonus):
    """Minus the squared distance, in stds, by which means in natural units lie outside their bounds."""

    def __init__(self, coef: float, action_range: ActionRange, log_std: th.Tensor) -> None:
        super().__init__(coef)
        self._range, self._weights = action_range, action_range.is_natural / log_std.detach().exp()

    def values(self, chunk: Chunk) -> th.Tensor:
        assert chunk.outputs.action_means is not None
        excess = ((chunk.outputs.action_means - self._range.center).abs() - self._range.half_range).relu()
        return -(excess * self._weights).square().sum(1)


def make_bonuses(ent_coef: float, barrier_coef: float | Schedule, others: Iterable[Bonus]) -> list[Bonus]:
    return [bonus for bonus in (Entropy(ent_coef), LogBarrier(barrier_coef), *others) if bonus.coef]


def compute_bonus_loss(bonuses: list[Bonus], chunk: Chunk, progress_remaining: float) -> th.Tensor | float:
    """Return −Σ_t Σ_bonuses coef · value_t."""
    coefs = [
        float(bonus.coef(progress_remaining) if callable(bonus.coef) else bonus.coef) for bonus in bonuses
    ]
    return -sum(coef * bonus.values(chunk).sum() for coef, bonus in zip(coefs, bonuses, strict=True))
