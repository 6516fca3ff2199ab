"""Baselines: what is subtracted from each step's return. A baseline never depends on that step's action."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
import torch as th
from torch import nn

from sb3_reinforce.arrays import Rows
from sb3_reinforce.batch import EpisodeBatch
from sb3_reinforce.optim.step import clear_gradients
from sb3_reinforce.policies.evaluator import Chunk
from sb3_reinforce.statistics import RunningStatistics, Statistics
from sb3_reinforce.update.context import Update
from sb3_reinforce.update.timestep_baseline import TimestepBaseline

MIN_VALUE_SCALE = 1e-12
# This fraction of what the timestep explains is left out of the head's targets, where it would be noise.
# The rest makes the head learn all that the state reveals about the timestep.
TIMESTEP_FRACTION = 0.75


class Baseline(nn.Module):
    """
    b = 0. A subclass overrides what differs, and keeps what it learns in buffers or parameters.

    :cvar needs_values: Whether it reads ``chunk.values``
    :ivar value_scale: The unit, in rewards, in which the policy's value head takes its steps
    """

    needs_values = False
    value_scale = 1.0

    def begin(self, update: Update) -> None:
        """
        Prepare for an update, before any call of `predict`.

        :param update: The update
        """

    def predict(self, chunk: Chunk) -> th.Tensor | np.ndarray | float:
        """
        Compute the baseline, without reading the steps' actions or rewards.

        :param chunk: Some steps of the batch
        :return: b(s_t) in reward units: a value for each step, or one for all. No gradient flows through it
        """
        return 0.0

    def loss(self, chunk: Chunk, update: Update) -> th.Tensor | float:
        """
        Compute a loss that trains the baseline's parameters, and layers that it shares with the policy.

        :param chunk: Some steps of the batch
        :param update: The update
        :return: The chunk's part of the loss, which is added to the policy's
        """
        return 0.0

    def fit(self, update: Update) -> None:
        """
        Learn from the batch, after every call of `predict` and after the gradient step.

        :param update: The update
        """


def predict_baseline(baseline: Baseline, chunk: Chunk) -> np.ndarray | float:
    """Return b(s_t) for the chunk's steps, as a constant."""
    values = baseline.predict(chunk)
    return values.numpy(force=True).reshape(-1) if isinstance(values, th.Tensor) else values


@th.no_grad()
def compute_errors(update: Update, baseline: Baseline) -> np.ndarray:
    """Return w_t − b(s_t) of every step, ahead of the pass that computes the gradient."""
    errors = update.returns.copy()
    for chunk in () if type(baseline) is Baseline else update.evaluator.preview_chunks():
        errors[chunk.rows] -= predict_baseline(baseline, chunk)
    return errors


class StateValueBaseline(Baseline):
    """
    The policy's value head, fitted to the returns by mean squared error.

    The head's weights are always in reward units. Its errors are measured, and its steps taken, in units of
    the returns' std, so that a learning rate means the same at any scale of reward.

    :param timestep_baseline: Is added to the head's v(s), which thus needs no timestep as input
    """

    needs_values = True
    decay = 0.9  # per batch, of the running statistics

    def __init__(self, timestep_baseline: TimestepBaseline | None = None) -> None:
        super().__init__()
        self.returns, self.errors = RunningStatistics(), RunningStatistics()
        self.timestep_baseline = timestep_baseline

    @property
    def is_fitted(self) -> bool:
        """False before the first fit, while the head is 0 and its errors don't predict later ones."""
        return self.returns.get().weight > 0

    def init_head(self, policy: Any) -> None:
        """Set the value head to 0, which suits rewards of any size."""
        for parameter in policy.value_net.parameters() if isinstance(policy.value_net, nn.Linear) else ():
            nn.init.zeros_(parameter)

    def begin(self, update: Update) -> None:
        self._values, self._targets = update.values, update.returns.copy()
        self._returns, self._times, self._gamma = update.returns, update.batch.times, update.gamma
        self._update_value_scale(update, self.returns.get().merge(update.return_statistics, self.decay))

    def predict(self, chunk: Chunk) -> np.ndarray:
        rows = chunk.rows
        self._values[rows] = self._select_values(chunk.values.detach(), chunk.batch, rows).cpu().numpy()
        if self.timestep_baseline is None:
            return self._values[rows]
        term, timestep_effect = self.timestep_baseline.predict(
            self._values[rows], self._times[rows], self._gamma
        )
        self._targets[rows] = self._returns[rows] - TIMESTEP_FRACTION * timestep_effect
        return self._values[rows] + term

    def loss(self, chunk: Chunk, update: Update) -> th.Tensor | float:
        # The first errors can be far larger than the returns' std, so `fit` moves the intercept first.
        if update.optimizer.value_head and not self.is_fitted:
            return 0.0
        return self._compute_squared_error(chunk.values, chunk.rows, update)

    def fit(self, update: Update) -> None:
        optimizer, errors = update.optimizer, update.value_error_statistics
        is_learning = optimizer.baseline_rate.value > 0
        if self.timestep_baseline is not None and self.is_fitted and is_learning:
            self.timestep_baseline.max_length.clamp_(min=update.max_episode_length)
            self.timestep_baseline.fit(self._values, self._times, self._gamma, update.returns, update.ranks)
        self.returns.add(update.return_statistics, self.decay)
        if optimizer.value_head and is_learning:
            # The intercept follows the running mean of the errors, however large the returns are.
            shift = errors.total / self.returns.get().weight
            optimizer.value_head[-1].data += shift
            self.errors.add(errors.shift(-shift), self.decay)
            self._update_value_scale(update, self.returns.get())
        for step_index in range(update.baseline_steps - 1 if optimizer.baseline_parameters else 0):
            if step_index:
                update.ranks.flush()  # completes the step before this one
            clear_gradients(optimizer.baseline_parameters)
            for rows, values in update.evaluator.iter_values():
                self._compute_squared_error(values, rows, update).backward(
                    inputs=optimizer.baseline_parameters
                )
            step_baseline = partial(optimizer.step_baseline, self.value_scale)
            update.ranks.defer_gradient_sum(optimizer.baseline_parameters, step_baseline)

    def _update_value_scale(self, update: Update, returns: Statistics) -> None:
        # The third term keeps the scale above what float32 can resolve beside the mean.
        scale = max(returns.std, self.errors.get().rms, 1e-4 * abs(returns.mean), MIN_VALUE_SCALE)
        self.value_scale = scale if update.optimizer.value_head else 1.0

    def _compute_squared_error(self, values: th.Tensor, rows: Rows, update: Update) -> th.Tensor:
        estimates = self._select_values(values, update.batch, rows)
        errors = (estimates - values.new_tensor(self._targets[rows])) / self.value_scale
        return th.dot(
            values.new_tensor(update.vf_coef * self._get_loss_weights(update, rows)), errors.square()
        )

    def _select_values(self, values: th.Tensor, batch: EpisodeBatch, rows: Rows) -> th.Tensor:
        return values.squeeze(1)

    def _get_loss_weights(self, update: Update, rows: Rows) -> np.ndarray:
        return np.full_like(update.returns[rows], 1 / update.return_statistics.weight)


class ActionValueBaseline(StateValueBaseline):
    """q̂(s, a), from a value head with one output for each action. `AllActions` reads it."""

    decay = 0.999  # a scale that followed each batch would weigh long episodes less, and bias q̂

    def init_head(self, policy: Any) -> None:
        if not isinstance(head := policy.value_net, nn.Linear):
            raise ValueError(
                f"estimator='all_actions' needs an nn.Linear as the policy's value_net, not {head}"
            )
        head.out_features = int(policy.action_space.n)
        indices = [index for index, each in enumerate(policy.parameters()) if each in set(head.parameters())]
        policy.optimizer_class = WideningOptimizer(policy.optimizer_class, indices, head.out_features)
        policy.optimizer_class.widen_head(list(policy.parameters()))
        super().init_head(policy)

    def _select_values(self, values: th.Tensor, batch: EpisodeBatch, rows: Rows) -> th.Tensor:
        return values.gather(1, th.as_tensor(batch.actions[rows, None], device=values.device)).squeeze(1)

    def _get_loss_weights(self, update: Update, rows: Rows) -> np.ndarray:
        # A mean over each batch would weigh long episodes less.
        return update.discounts[rows] / update.batch_size


class WideningOptimizer:
    """
    Replaces a policy's ``optimizer_class``, and gives its value head one output for each action.

    ``policy.load`` rebuilds a plain SB3 policy, whose constructor passes its parameters to nothing else.
    The files of ``policy.save`` store this class's path, and its attributes in this order.
    """

    def __init__(self, optimizer_class: Any, indices: list[int], n_actions: int) -> None:
        self.optimizer_class, self.indices, self.n_actions = optimizer_class, indices, n_actions

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.optimizer_class, self.indices, self.n_actions = state.values()

    def __call__(self, parameters: Iterable[nn.Parameter], **kwargs: Any) -> th.optim.Optimizer:
        self.widen_head(parameters := list(parameters))
        return self.optimizer_class(parameters, **kwargs)

    def widen_head(self, parameters: list[nn.Parameter]) -> None:
        for parameter in (parameters[index] for index in self.indices):
            parameter.data = parameter.data.expand(self.n_actions, *parameter.shape[1:]).clone()
