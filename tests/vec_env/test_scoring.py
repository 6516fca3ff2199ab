"""An env's ``score_episodes``."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from sb3_contrib.common.maskable.callbacks import MaskableEvalCallback
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import SubprocVecEnv

from sb3_reinforce import REINFORCE, GymnasiumVecEnv, evaluate_policy, from_preset, sample_episodes
from sb3_reinforce.presets import Preset
from sb3_reinforce.runs.evaluation import evaluate_model
from toys import LogRecorder, ScriptedEnv, get_state
from vector_toys import CoinEnv


class ScoredEnv(ScriptedEnv):
    """Pays 1 for each of 3 steps. The score is 100 for each episode in the call."""

    def score_episodes(self, episodes):
        assert all(episode.observations[:, 2].tolist() == [0, 1, 2] for episode in episodes)
        assert {(episode.total_reward, len(episode.actions)) for episode in episodes} == {(3, 3)}
        return [100 * len(episodes)] * len(episodes)

    def action_masks(self):
        return [True, True]


ENVS = {
    "single": lambda: Monitor(ScoredEnv(in_place=True)),
    "dummy": lambda: make_vec_env(ScoredEnv, 2),
    "subprocess": lambda: make_vec_env(
        ScoredEnv, 2, vec_env_cls=SubprocVecEnv, vec_env_kwargs={"start_method": "fork"}
    ),
    "sync": lambda: GymnasiumVecEnv(SyncVectorEnv([ScoredEnv] * 2)),
    "async": lambda: GymnasiumVecEnv(AsyncVectorEnv([ScoredEnv] * 2)),
}


@pytest.mark.parametrize("kind", ENVS)
def test_one_call_scores_a_batch_for_training_logs_and_evaluation(kind):
    log = LogRecorder(model := REINFORCE("MlpPolicy", env := ENVS[kind](), n_episodes=4, seed=0))
    evaluations = [
        each(env, n_eval_episodes=5, eval_freq=1, verbose=0) for each in (EvalCallback, MaskableEvalCallback)
    ]
    model.learn(1)
    assert model.rollout_buffer.rewards.tolist() == [1, 1, 401] * 4
    assert log["rollout/ep_rew_mean"][0] == 403
    assert evaluate_policy(model, env, 3) == (303, 0)
    assert [(each.total_reward, each.rewards[-1]) for each in sample_episodes(model, env, 3)] == [
        (303, 301)
    ] * 3
    model.learn(1, evaluations)
    assert [each.last_mean_reward for each in evaluations] == [503, 503]
    env.close()


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, None])
def test_a_ranking_on_a_vector_env_is_learned(mode):
    class RankedEnv(CoinEnv):
        def score_episodes(self, episodes):
            lengths = th.tensor([len(episode.actions) for episode in episodes])
            return 10 * (lengths[:, None] > lengths).float().mean(1, keepdim=True)

    model = REINFORCE("MlpPolicy", RankedEnv(32, mode, "cpu", limit=4), n_steps=4, gamma=1, seed=0).learn(
        3000
    )
    assert (
        np.mean(
            evaluate_policy(model, RankedEnv(32, mode, limit=4), 64, False, return_episode_rewards=True)[1]
        )
        > 3
    )


def test_the_scorer_gets_the_actions_that_the_env_got():
    class ClippedEnv(ScriptedEnv):
        action_space = spaces.Box(-0.1, 0.1, (1,))

        def score_episodes(self, episodes):
            return [abs(episode.actions).max() for episode in episodes]

    batch = REINFORCE("MlpPolicy", ClippedEnv(), 1e-3, seed=0).learn(1).rollout_buffer
    assert batch.rewards.max() == pytest.approx(1.1)


def test_the_command_lines_evaluation_has_the_scores(monkeypatch):
    monkeypatch.setitem(gym.registry, "Scored-v0", gym.envs.registration.EnvSpec("Scored-v0", ScoredEnv))
    assert evaluate_model(from_preset("Scored-v0"), Preset("Scored-v0"), 2, seed=0)["mean_reward"] == 203


@pytest.mark.parametrize(
    ("scores", "message"),
    [
        ([1, 2, 3], r"each of 2 episodes, not the shape \(3,\)"),
        (None, r"shape \(\)"),
        ([0, np.nan], "returned nan for episode 1"),
    ],
)
def test_a_bad_result_is_named_and_leaves_the_model_unchanged(scores, message):
    model = REINFORCE("MlpPolicy", env := ScoredEnv(), n_episodes=2, seed=0).learn(1)
    before, env.score_episodes = get_state(model), lambda _: scores
    with pytest.raises(ValueError, match=f"score_episodes.*{message}"):
        model.learn(1)
    assert get_state(model) == before
