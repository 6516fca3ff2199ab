import pytest
import torch as th
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3.common.distributions import CategoricalDistribution
from torch.distributions import Categorical, kl_divergence

from sb3_reinforce.policies.categorical import FastCategorical, use_fast_categorical


@given(st.lists(st.integers(1, 4), min_size=1, max_size=3), st.integers(0, 1000))
def test_the_fast_categorical_has_the_values_of_torchs(shape, seed):
    logits = 5 * th.randn(shape, generator=th.Generator().manual_seed(seed))
    fast, expected = FastCategorical(logits), Categorical(logits=logits)
    for values in (fast.sample(), fast.sample().float(), fast.sample((2,))):
        th.testing.assert_close(fast.log_prob(values), expected.log_prob(values))
    th.testing.assert_close((fast.probs, fast.entropy()), (expected.probs, expected.entropy()))
    assert kl_divergence(fast, expected).abs().max() < 1e-5


def test_samples_have_the_probabilities_and_the_class_is_restored():
    th.manual_seed(0)
    probs = th.tensor([0.1, 0.0, 0.6, 0.3])
    with use_fast_categorical(distribution := CategoricalDistribution(4)):
        samples = distribution.proba_distribution(probs.log().expand(20_000, 4)).sample()
    assert (samples.bincount() / 20_000).tolist() == pytest.approx(probs.tolist(), abs=0.01)
    assert (type(distribution), type(distribution.distribution)) == (CategoricalDistribution, FastCategorical)
