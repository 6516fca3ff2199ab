"""A categorical distribution with half the tensor operations of torch's, for a policy's own ``forward``."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import torch as th
from stable_baselines3.common.distributions import CategoricalDistribution
from torch.distributions import Categorical, Distribution


class FastCategorical(Categorical):
    def __init__(self, logits: th.Tensor) -> None:
        self.logits = self._param = logits.log_softmax(-1)
        self._num_events = logits.shape[-1]
        Distribution.__init__(self, logits.shape[:-1], validate_args=False)

    def sample(self, sample_shape: Any = ()) -> th.Tensor:
        return super().sample(sample_shape) if sample_shape else sample_from_logits(self.logits)

    def log_prob(self, value: th.Tensor) -> th.Tensor:
        if value.shape != self.batch_shape or value.dtype != th.long:
            return super().log_prob(value)
        return self.logits.gather(-1, value.unsqueeze(-1)).squeeze(-1)


class FastCategoricalDistribution(CategoricalDistribution):
    def proba_distribution(self, action_logits: th.Tensor) -> Self:
        self.distribution = FastCategorical(action_logits)
        return self


@contextmanager
def use_fast_categorical(distribution: Any) -> Iterator[None]:
    """Return a context in which SB3's `distribution`, if it is categorical, builds a `FastCategorical`."""
    if (original_class := type(distribution)) is CategoricalDistribution:
        distribution.__class__ = FastCategoricalDistribution
    try:
        yield
    finally:
        distribution.__class__ = original_class


def sample_from_logits(logits: th.Tensor) -> th.Tensor:
    """Return an index for each row by the Gumbel-max trick, which needs no synchronisation with a GPU."""
    return (logits - th.rand_like(logits).clamp_(min=1e-30).log_().neg_().log_()).argmax(-1)
