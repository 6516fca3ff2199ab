"""A trust region: the limit on the KL divergence of one step."""

from dataclasses import dataclass

import numpy as np
import torch as th

from sb3_reinforce.policies.evaluator import PolicyEvaluator
from sb3_reinforce.ranks import Ranks

SAMPLE_STEPS = 256
MAX_ITERATIONS = 4


@dataclass
class KLLimit:
    """:param log_probs: log π(a_t | s_t) of the batch, under the policy that played it"""

    target_kl: float
    evaluator: PolicyEvaluator
    log_probs: np.ndarray
    ranks: Ranks

    def shorten_step(self, starts: dict[th.nn.Parameter, th.Tensor], first_kl: float) -> tuple[float, float]:
        """Move parameters back towards their `starts`. Return the last KL measured, and the fraction kept."""
        kl, kept_fraction = first_kl, 1.0
        for iteration in range(MAX_ITERATIONS):
            if iteration:
                kl = self.ranks.compute_statistics(self.sample_kl()).mean
            if kl <= self.target_kl:
                break
            # The divergence grows as the square of a small step.
            fraction = max(0.1, (self.target_kl / kl) ** 0.5)
            kept_fraction *= fraction
            for parameter, start in starts.items():
                parameter.data.lerp_(start, 1 - fraction)
            if fraction > 0.4:
                break
        return kl, kept_fraction

    def sample_kl(self) -> np.ndarray:
        """Return unbiased estimates of the present policy's KL divergence, for some steps of this rank."""
        rows, new_log_probs = self.evaluator.sample_log_probs(SAMPLE_STEPS)
        log_ratios = np.nan_to_num(new_log_probs - self.log_probs[rows], nan=20).clip(-20, 20)
        return np.expm1(log_ratios) - log_ratios
