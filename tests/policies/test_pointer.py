"""A choice among items."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from sb3_contrib import MaskablePPO
from sb3_contrib.common.wrappers import ActionMasker

from sb3_reinforce import REINFORCE, PointerPolicy, evaluate_policy
from toys import NoiseEnv, get_probabilities, perturb_weights

pytestmark = pytest.mark.filterwarnings("ignore:Evaluation environment")


class Largest(NoiseEnv):
    """Pays 1 for the item with the largest first feature, or with the smallest if the context says so."""

    def __init__(self, count):
        super().__init__(
            spaces.Dict(items=spaces.Box(100, 200, (count, 2)), flip=spaces.Discrete(2)),
            spaces.Discrete(count),
        )

    def reset(self, **kwargs):
        self.shown, info = super().reset(**kwargs)
        return self.shown, info

    def step(self, action):
        best = (self.shown["items"][:, 0] * (-1) ** self.shown["flip"]).argmax()
        return self.shown, float(action == best), True, False, {}


@settings(max_examples=20)
@given(st.integers(1, 7).flatmap(lambda count: st.permutations(range(count))))
def test_reordering_the_items_reorders_the_probabilities(order):
    env = Largest(len(order))
    model = perturb_weights(REINFORCE("PointerPolicy", env, n_steps=16, seed=0).learn(1), 1)
    observation = env.reset()[0]
    reordered = observation | {"items": observation["items"][order]}
    assert get_probabilities(model, reordered) == pytest.approx(
        get_probabilities(model, observation)[order], abs=1e-5
    )
    assert len(order) == 1 or np.ptp(get_probabilities(model, observation)) > 1e-3


def test_it_learns_from_the_context_and_carries_over_to_more_items():
    small = REINFORCE("PointerPolicy", Largest(5), n_steps=128, seed=0).learn(8000)
    large = REINFORCE("PointerPolicy", Largest(12))
    large.set_parameters(small.get_parameters())
    assert evaluate_policy(large, Largest(12), 100)[0] > 0.7


def test_it_trains_under_maskable_ppo_and_saves_alone(tmp_path):
    env = ActionMasker(Largest(4), lambda _: [True] * 4)
    model = MaskablePPO(PointerPolicy, env, 3e-3, n_steps=256, batch_size=128, seed=0).learn(2048)
    assert evaluate_policy(model, env, 100)[0] > 0.7
    model.policy.save(tmp_path / "policy")
    th.testing.assert_close(PointerPolicy.load(tmp_path / "policy").state_dict(), model.policy.state_dict())


def test_it_exports(monkeypatch):
    monkeypatch.setattr(th.distributions.Distribution, "_validate_args", False)
    policy = perturb_weights(
        REINFORCE("PointerPolicy", NoiseEnv(spaces.Box(0, 9, (3, 2))), n_steps=9, seed=0).learn(1)
    ).policy
    exported, others = th.export.export(policy, (th.rand(4, 3, 2), True)).module(), 9 * th.rand(4, 3, 2)
    th.testing.assert_close(exported(others, True), policy(others, True))


@pytest.mark.parametrize(
    "space", [spaces.Box(0, 1, (3,)), spaces.Box(0, 1, (4, 2)), spaces.Dict(jobs=spaces.Box(0, 1, (3, 2)))]
)
def test_a_space_that_does_not_fit_is_shown_one_that_does(space):
    with pytest.raises(ValueError, match=r"Discrete\(20\) from Box"):
        REINFORCE("PointerPolicy", NoiseEnv(space))
