"""The data that the components of one update share, and its metrics."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch as th

from sb3_reinforce.optim.kl_limit import KLLimit
from sb3_reinforce.optim.step import OptimizerStep
from sb3_reinforce.policies.evaluator import Chunk, PolicyEvaluator
from sb3_reinforce.ranks import Ranks
from sb3_reinforce.statistics import Statistics


@dataclass
class Update:
    """
    One update, as a `Baseline` receives it. Each array has an entry for each step of `batch`.

    :param evaluator: Runs the policy over the batch
    :param optimizer: Takes the gradient steps
    :param ranks: The processes that share the update
    :param returns: w_t
    :param return_statistics: The `Statistics` of w_t, over all ranks
    :param max_episode_length: The length of the longest episode, over all ranks
    :param discounts: c_t
    :param batch_size: B, over all ranks. It is the requested size: dividing by the number of steps
        actually collected would bias the gradient
    :param gamma: The discount factor
    :param vf_coef: The weight of the baseline's squared error
    :param baseline_steps: The number of gradient steps that the value head takes
    :param target_kl: The limit on the KL divergence of the policy's step, or None
    :ivar batch: This rank's episodes
    :ivar errors: w_t − b(s_t), from the gradient step on
    :ivar error_statistics: The `Statistics` of `errors` over all ranks, from the gradient step on
    :ivar values: The value head's part of b(s_t), or 0, from the gradient step on
    :ivar value_error_statistics: The same as `error_statistics`, for w_t − `values`
    :ivar log_probs: log π(a_t | s_t), from the gradient step on
    """

    evaluator: PolicyEvaluator
    optimizer: OptimizerStep
    ranks: Ranks
    returns: np.ndarray
    return_statistics: Statistics
    max_episode_length: int
    discounts: np.ndarray
    batch_size: float
    gamma: float
    vf_coef: float
    baseline_steps: int
    target_kl: float | None

    def __post_init__(self) -> None:
        self.batch = self.evaluator.batch
        self.errors, self.values, self.log_probs = np.zeros((3, len(self.returns)))
        self.error_statistics = self.value_error_statistics = Statistics()
        self._policy_loss = self._entropy = 0.0

    def record_chunk(self, chunk: Chunk, errors: np.ndarray, policy_loss: th.Tensor) -> None:
        """
        Store the results of one chunk.

        :param chunk: The chunk
        :param errors: w_t − b(s_t) of its steps
        :param policy_loss: Its part of the policy's loss
        """
        self.errors[chunk.rows], self.log_probs[chunk.rows] = errors, chunk.log_probs.detach().cpu().numpy()
        self._policy_loss += policy_loss.item()
        self._entropy += chunk.entropy.detach().sum().item()

    def apply_gradients(self, value_scale: float) -> None:
        """
        Sum the gradients over the ranks, and step the policy and the baseline.

        :param value_scale: The unit in which the value head steps
        """
        ranks, target_kl = self.ranks, self.target_kl
        ranks.defer_statistics(self.errors, partial(setattr, self, "error_statistics"))
        ranks.defer_statistics(self.returns - self.values, partial(setattr, self, "value_error_statistics"))
        ranks.defer_sum((self._policy_loss, self._entropy), self._store_totals)
        ranks.sum_gradients(self.optimizer.parameters)
        kl_limit = KLLimit(target_kl, self.evaluator, self.log_probs, self.ranks) if target_kl else None
        self.optimizer.step_policy(kl_limit)
        # The baseline's next step can carry the KL estimates, if it doesn't run the policy's layers.
        if not (self.baseline_steps > 1 and self.evaluator.has_critic_features):
            self.finish_policy_step()
        self.optimizer.step_baseline(value_scale)

    def finish_policy_step(self) -> None:
        """Wait until the KL limit has been applied, which under several ranks takes an exchange."""
        if self.optimizer.is_policy_step_pending:
            self.ranks.flush()

    def compute_metrics(self, has_baseline: bool) -> dict[str, float]:
        """
        Summarise the finished update over all ranks.

        :param has_baseline: Include the metrics of the baseline
        :return: The values for the log, by key
        """
        errors, variance = self.error_statistics, self.return_statistics.variance
        metrics = {
            "train/policy_loss": self._policy_loss,
            "train/entropy_loss": -self._entropy / errors.weight,
        }
        metrics["train/gamma"] = self.gamma
        if has_baseline:
            metrics["train/value_loss"] = errors.mean_square
            metrics["train/explained_variance"] = 1 - errors.variance / variance if variance else math.nan
        if (log_std := getattr(self.evaluator.policy.module, "log_std", None)) is not None:
            metrics["train/std"] = log_std.exp().mean().item()
        return metrics | self.optimizer.metrics

    def _store_totals(self, policy_loss: float, entropy: float) -> None:
        self._policy_loss, self._entropy = policy_loss, entropy
