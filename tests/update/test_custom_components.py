"""Estimators, baselines and bonuses that users pass in."""

import io
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch as th

from custom_components import LearnedConstant
from sb3_reinforce import REINFORCE
from sb3_reinforce.update import Baseline, Bonus, Chunk, EpisodeBatch, Estimator, Statistics, Update
from toys import UNSCALED, BanditEnv, NoiseEnv, get_state, run_updates


class LastMean(Baseline):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", th.zeros(()))

    def predict(self, chunk):
        return self.mean.item()

    def fit(self, update):
        self.mean.fill_(update.return_statistics.mean)


class Doubled(Estimator):
    def returns(self, batch, gamma):
        return 2 * super().returns(batch, gamma)


class FavourFirst(Bonus):
    needs_all_log_probs = True

    def values(self, chunk):
        return chunk.all_log_probs[:, 0]


def test_each_component_enters_the_formula_and_is_saved():
    def build():
        parts = {"estimator": Doubled(), "baseline": LastMean(), "bonuses": [FavourFirst(0.5)]}
        env = BanditEnv([1], reward=lambda env, _: 3 + env.episode)
        return REINFORCE("LinearPolicy", env, 0, n_episodes=1, seed=0, **parts, **UNSCALED)

    model = build()
    run = run_updates(model, 3)
    for batch, gradients, advantage in zip(run.batches, run.gradients, [6, 2, 2], strict=True):
        towards_first = advantage * (0.5 - batch.actions[0]) + 0.5 * 0.5
        assert gradients["action_net.weight"][0, 0].item() == pytest.approx(-towards_first)
    model.save(file := io.BytesIO())
    (other := build()).set_parameters(model.get_parameters())
    assert REINFORCE.load(file).baseline.mean == other.baseline.mean == 10


@pytest.mark.parametrize(
    "settings",
    [
        {"baseline": LastMean},
        {"bonuses": [np.mean]},
        {"baseline": LastMean(), "use_baseline": False},
        {"estimator": Doubled},
    ],
)
def test_a_component_that_cannot_work_is_refused(settings):
    with pytest.raises((TypeError, ValueError), match=next(iter(settings))):
        REINFORCE("MlpPolicy", NoiseEnv(), **settings)


class LinearBaseline(Baseline):
    """It returns a tensor with a gradient from `predict`, and uses the exported types."""

    def __init__(self):
        super().__init__()
        self.layer = th.nn.Linear(3, 1)

    def predict(self, chunk):
        assert type(chunk) is Chunk and type(chunk.batch) is EpisodeBatch
        return self.layer(chunk.tensor(chunk.batch.observations[chunk.rows]))

    def loss(self, chunk, update):
        assert type(update) is Update and type(update.return_statistics) is Statistics
        return (self.predict(chunk)[:, 0] - chunk.tensor(update.returns[chunk.rows])).square().mean()


@pytest.mark.parametrize("group_size", [1, 2])
def test_a_baselines_parameters_are_optimised_and_saved(group_size):
    th.manual_seed(0)
    model = REINFORCE(
        "MlpPolicy",
        BanditEnv([2]),
        n_steps=4,
        gamma=1,
        baseline=LinearBaseline(),
        group_size=group_size,
        seed=0,
    )
    model.learn(4 * 300).save(file := io.BytesIO())
    assert model.baseline.layer(th.tensor([[1.0, 0, 0], [1, 0, 1]])).ravel().tolist() == pytest.approx(
        [2, 1], abs=0.1
    )
    assert get_state(REINFORCE.load(file)) == get_state(model)


def test_a_baselines_parameters_are_restored_after_a_failed_update():
    class Failing(LearnedConstant):
        def fit(self, update):
            if model.n_updates == 2:
                assert self.offset != offsets[-1]
                raise ZeroDivisionError
            offsets.append(self.offset.item())

    model, offsets = REINFORCE("MlpPolicy", BanditEnv(), n_steps=3, baseline=Failing()), []
    with pytest.raises(ZeroDivisionError):
        model.learn(100)
    assert model.baseline.offset == offsets[-1] > offsets[0] > 0


def test_a_baseline_of_format_3_learns_its_parameters_from_now_on():
    model = REINFORCE.load(
        Path(__file__).parents[1] / "data/format_3_custom_components.zip", gym.make("CartPole-v1")
    )
    assert (model.baseline.offset, model.bonuses[0].coef) == (0, 0.01)
    assert model.baseline.last_mean > 5
    assert model.learn(1).baseline.offset > 0
