"""Observation normalisation under outliers, rare events, constants and divergence."""

import copy
import io

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from sb3_reinforce import REINFORCE
from sb3_reinforce.features import Standardize
from sb3_reinforce.policies.extractors import DictExtractor, update_buffers
from toys import BanditEnv, NoiseEnv


def fit_normalizer(samples, **kwargs):
    """Return the NumPy form of a `Standardize` that has seen `samples` of one input in batches of 500."""
    module = Standardize(spaces.Box(-np.inf, np.inf, (1,)), robust=True, **kwargs).train()
    for batch in th.as_tensor(samples, dtype=th.float32).split(500):
        module(batch)
    module.eval()

    def normalize(values):
        inputs = np.array(values, np.float32).reshape(-1, 1)
        outputs = module.as_numpy()(inputs)
        assert outputs == pytest.approx(module(th.as_tensor(inputs)).numpy(), abs=1e-4)
        return outputs.ravel()

    return normalize


def test_update_buffers_equals_a_forward_pass_but_skips_the_later_layers():
    class Unreachable(nn.Module):
        def forward(self, inputs):
            raise AssertionError

    space = spaces.Box(-1, 1, (3,))
    layers = [Standardize(space), nn.Linear(3, 2), nn.Sequential(nn.BatchNorm1d(2), nn.Tanh())]
    extractor = DictExtractor(spaces.Dict(a=space, b=space, c=space))
    extractor.extractors["b"], extractor.extractors["c"] = nn.Sequential(*layers), nn.Identity()
    inputs, expected = {key: th.rand(9, 3) for key in "abc"}, copy.deepcopy(extractor.train())
    expected(inputs)
    extractor.extractors["c"] = Unreachable()
    extractor.extractors["b"].append(Unreachable())
    update_buffers(extractor, inputs)
    th.testing.assert_close(extractor.state_dict(), expected.state_dict())
    assert layers[0].sums[0, 0] == extractor.extractors["a"].sums[0, 0] == 9


@given(st.floats(-6, 6), st.floats(-100, 100), st.floats(3, 20), st.sampled_from([1, 20, 200]))
def test_outliers_leave_the_bulk_resolved_in_any_units(log_scale, offset, log_outlier, outlier_count):
    rng = np.random.default_rng(0)
    samples = rng.standard_normal(4000)
    samples[rng.choice(4000, outlier_count, replace=False)] = 10**log_outlier
    normalize = fit_normalizer((samples + offset) * 10**log_scale)
    assert 0.6 < np.diff(normalize((offset + np.array([-0.5, 0.5])) * 10**log_scale)) < 1.2


@pytest.mark.parametrize("noise_std", [0, 1e-6, 0.01])
@pytest.mark.parametrize("period", [50, 1000])
def test_rare_events_differ_by_their_size(period, noise_std):
    rng = np.random.default_rng(0)
    samples = rng.uniform(1, 2, 5000) * (np.arange(5000) % period == 7) + noise_std * rng.normal(size=5000)
    small, large = fit_normalizer(samples)([1, 2])
    assert 1 < large - small < 3
    assert large < 15


def test_outliers_leave_a_sparse_input_resolved():
    rng = np.random.default_rng(0)
    samples = rng.uniform(1, 2, 5000) * (rng.random(5000) < 0.1)
    samples[::200] = samples[4500:4600] = -9999
    assert np.diff(fit_normalizer(samples)([1, 2])) > 0.6


@pytest.mark.parametrize("constant", [0, 1e-3, 0.1, 293.15, 7e9])
def test_a_slight_change_of_a_constant_input_has_no_effect(constant):
    assert abs(fit_normalizer(np.full(50_000, constant))([constant * 1.00001 + 1e-5])) < 1e-4


@pytest.mark.filterwarnings("ignore:overflow")
def test_the_largest_float_gives_a_bounded_output():
    normalize = fit_normalizer(np.random.default_rng(0).normal(0, 1e-3, 1000))
    assert normalize([-3e38, 3e38]).tolist() == [-15, 15]


def test_the_first_steps_of_a_diverging_state_stay_resolved():
    class DivergingEnv(BanditEnv):
        def get_observation(self):
            self.x = 1.3 * self.x if self.t else self.np_random.uniform(-1, 1)
            return np.array([self.x, 0, self.t], np.float32)

    policy = REINFORCE("MlpPolicy", DivergingEnv([50]), seed=0).learn(2000).policy
    low, high = policy.extract_features(th.tensor([[-0.5, 0, 24.5], [0.5, 0, 25.5]]))
    assert 0.3 < high[0] - low[0] < 2
    assert high[2] - low[2] == pytest.approx(1 / np.arange(50).std(), rel=0.01)  # a ramp is no heavy tail


@pytest.mark.parametrize("policy", ["MlpPolicy", "MultiInputPolicy"])
def test_a_clip_replaces_the_compression_and_is_carried_by_the_weights(policy):
    box = spaces.Box(2400, 2410, (3,))
    env = NoiseEnv(spaces.Dict(a=box) if "Multi" in policy else box)
    clipping = REINFORCE(policy, env, policy_kwargs={"features_extractor_kwargs": {"clip": 1}}, seed=0)
    clipping.learn(1).save(file := io.BytesIO())
    (model := REINFORCE(policy, env)).set_parameters(file)
    seen = clipping.rollout_buffer.observations
    values = (seen["a"] if "Multi" in policy else seen).astype(float)
    features = model.policy.extract_features(model.policy.obs_to_tensor(seen)[0]).numpy()
    assert features == pytest.approx(((values - values.mean(0)) / values.std(0)).clip(-1, 1), abs=1e-3)


@given(st.floats(-12, 12), st.integers(0, 100))
def test_the_vectorized_compression_of_large_batches_equals_that_of_single_rows(log_scale, seed):
    rng, module = np.random.default_rng(seed), Standardize(spaces.Box(-np.inf, np.inf, (512,)), robust=True)
    module.train()(th.as_tensor(rng.standard_t(1, (8, 512)), dtype=th.float32))
    inputs = th.as_tensor(10**log_scale * rng.standard_t(1, (16, 512)), dtype=th.float32)
    inputs[0, :3] = th.tensor([0, 1e30, -1e30])
    expected = th.cat([module.eval()(row) for row in inputs])
    th.testing.assert_close(module(inputs), expected, atol=1e-5, rtol=1e-5)
