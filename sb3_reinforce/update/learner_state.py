"""What training learns outside the policy and the optimiser."""

import math
from typing import Any

import torch as th
from torch import nn

from sb3_reinforce.features import Standardize
from sb3_reinforce.statistics import RunningStatistics, Statistics
from sb3_reinforce.update import discount
from sb3_reinforce.update.baselines import Baseline, StateValueBaseline
from sb3_reinforce.update.context import Update
from sb3_reinforce.update.restarts import MAX_RESTARTS, restart_action_head
from sb3_reinforce.update.return_variation import ReturnVariationTracker
from sb3_reinforce.update.scaling import AdvantageScaler

WARM_START_POSITION = 2000


class LearnerState(nn.Module):
    """The running statistics of all components, in one state dict that is saved beside the policy's."""

    schedule_position: th.Tensor
    """The number of updates whose episodes differed, which the automatic learning rate falls with."""
    head_norm: th.Tensor
    """The norm of the action head's weights, as this model left them."""
    restart_count: th.Tensor

    def __init__(self, value_baseline: StateValueBaseline, custom_baseline: Baseline | None) -> None:
        super().__init__()
        self.value_baseline, self.custom_baseline = value_baseline, custom_baseline
        self.reward_delay = RunningStatistics()
        self.advantage_scaler, self.return_variation = AdvantageScaler(), ReturnVariationTracker()
        self.register_buffer("schedule_position", th.zeros((), dtype=th.float64))
        self.register_buffer("restart_count", th.zeros((), dtype=th.float64))
        self.register_buffer("head_norm", th.zeros((), dtype=th.float64))

    def fit(self, update: Update, baseline: Baseline) -> None:
        """Fit `baseline` and the running statistics to an update whose gradient step has been taken."""
        if baseline is not self.value_baseline or self.value_baseline.is_fitted:
            self.advantage_scaler.fit(update)
        baseline.fit(update)
        update.ranks.defer_statistics(discount.measure_reward_delays(update.batch), self._add_reward_delays)
        update.ranks.defer_statistics(
            self.return_variation.measure_changes(update), self._add_outcome_changes
        )
        update.finish_policy_step()
        self.record_weights(update.evaluator.policy.module)

    def _add_reward_delays(self, delays: Statistics) -> None:
        if delays.weight:
            self.reward_delay.add(delays, discount.DECAY)

    def _add_outcome_changes(self, changes: Statistics) -> None:
        self.schedule_position += self.return_variation.fit(changes, is_untrained=not self.schedule_position)

    def restart_without_signal(self, update: Update, n_updates: int) -> None:
        """Restart the action head of a new policy, for as long as no batch has had a signal."""
        is_new = self.restart_count == n_updates < MAX_RESTARTS and self.schedule_position <= MAX_RESTARTS
        if is_new and restart_action_head(update):
            self.restart_count += 1
            self.record_weights(update.evaluator.policy.module)

    def record_weights(self, policy: Any) -> None:
        self.head_norm.fill_(_compute_head_norm(policy))

    def detect_warm_start(self, policy: Any, has_kl_penalty: bool) -> None:
        """Protect weights that were loaded or trained outside this model from its first updates."""
        # An orthogonal initialisation has the same norm for any seed, and a zero head has learned nothing.
        if (norm := _compute_head_norm(policy)) and not math.isclose(norm, self.head_norm, rel_tol=1e-5):
            # The penalty already pulls the policy back to its start.
            self.schedule_position.clamp_(min=1 if has_kl_penalty else WARM_START_POSITION)
            # Weights that were trained without observation statistics would break once there are some.
            for module in policy.modules():
                if isinstance(module, Standardize) and not module.sums[0, 0]:
                    module.is_frozen.fill_(True)


def _compute_head_norm(policy: Any) -> float:
    weights = (each.data for name, each in policy.action_net.named_parameters() if not name.endswith("bias"))
    return math.hypot(*(weight.norm().item() for weight in weights))
