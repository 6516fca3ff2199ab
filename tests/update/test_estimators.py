import numpy as np
import pytest
import torch as th
from hypothesis import given
from hypothesis import strategies as st

from sb3_reinforce.batch import EpisodeBatch
from sb3_reinforce.policies.evaluator import Chunk
from sb3_reinforce.policies.protocol import PolicyOutputs
from sb3_reinforce.update.estimators import ESTIMATORS


def make_batch(*episodes):
    batch = EpisodeBatch()
    batch.rewards, batch.episode_lengths = np.concatenate(episodes), np.array(list(map(len, episodes)))
    return batch


def make_chunk(log_probs, all_log_probs=None):
    return Chunk(
        EpisodeBatch(), slice(None), PolicyOutputs(th.tensor(log_probs), None, None, all_log_probs, None)
    )


def test_returns_of_one_two_three():
    batch = make_batch([1, 2, 3])
    to_go = ESTIMATORS["reward_to_go"].returns(batch, 0.5)
    assert to_go.tolist() == [2.75, 3.5, 3]
    assert (to_go * 0.5**batch.times).tolist() == [2.75, 1.75, 0.75]
    assert ESTIMATORS["trajectory"].returns(batch, 0.5).tolist() == [2.75] * 3


@given(
    st.lists(st.lists(st.floats(-100, 100), min_size=1, max_size=70), min_size=1, max_size=6), st.floats(0, 1)
)
def test_returns_match_the_definition(episodes, gamma):
    batch = make_batch(*episodes)
    to_go = [
        [sum(gamma**k * reward for k, reward in enumerate(episode[t:])) for t in range(len(episode))]
        for episode in episodes
    ]
    whole = [[returns[0]] * len(returns) for returns in to_go]
    for estimator, expected in (("reward_to_go", to_go), ("all_actions", to_go), ("trajectory", whole)):
        assert ESTIMATORS[estimator].returns(batch, gamma) == pytest.approx(
            np.concatenate(expected), abs=1e-9
        )
    assert batch.times.tolist() == [t for episode in episodes for t in range(len(episode))]


def test_loss_is_a_sum_over_steps():
    assert ESTIMATORS["reward_to_go"].loss(make_chunk([-1.0, -2.0]), np.array([3.0, 1.0])) == 5


def test_loss_refuses_to_broadcast():
    with pytest.raises(RuntimeError):
        ESTIMATORS["reward_to_go"].loss(make_chunk([-1.0, -2.0]), np.array([[3.0], [1.0]]))


def test_all_actions_loss_weighs_each_action_by_its_probability():
    chunk = make_chunk([0.0], th.tensor([[0.25, 0.75]]).log())
    assert ESTIMATORS["all_actions"].loss(chunk, np.array([[4.0], [8.0]])).item() == pytest.approx(-7)
