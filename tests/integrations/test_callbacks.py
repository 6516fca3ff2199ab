"""SB3's callbacks fire where their users expect, however many envs are inactive."""

import sys

import pytest
from stable_baselines3.common import callbacks
from stable_baselines3.common.callbacks import ConvertCallback, ProgressBarCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sb3_reinforce import REINFORCE
from toys import BanditEnv, LogRecorder, NoiseEnv, make_dummy_vec_env


def make_model():
    return REINFORCE("LinearPolicy", make_vec_env("ShortCorridor-v0", 8), 0, n_episodes=8, seed=0)


@pytest.mark.parametrize("calls", [1, 30])
def test_periodic_callbacks_follow_the_steps(calls, tmp_path):
    evaluation = callbacks.EvalCallback(
        make_vec_env("ShortCorridor-v0"),
        n_eval_episodes=1,
        eval_freq=1000 // 8,
        log_path=tmp_path,
        deterministic=False,
        verbose=0,
    )
    children = [callbacks.CheckpointCallback(1000 // 8, tmp_path), evaluation]
    model, both = make_model(), callbacks.CallbackList(list(children))
    for _ in range(calls):
        model.learn(6000 // calls, both, reset_num_timesteps=False)
    saved = sorted(int(path.stem.split("_")[2]) for path in tmp_path.glob("*.zip"))
    assert saved == evaluation.evaluations_timesteps
    assert saved == list(range(1000, model.num_timesteps + 1, 1000))
    assert (both.callbacks, both.num_timesteps) == (children, model.num_timesteps)


def test_the_child_of_an_event_fires_on_every_event(tmp_path):
    make_model().learn(5300, callbacks.EveryNTimesteps(1000, callbacks.CheckpointCallback(1, tmp_path)))
    assert len(list(tmp_path.iterdir())) == 5


def test_every_episode_that_counts_towards_a_maximum_was_played_for_a_batch():
    model = REINFORCE("MlpPolicy", VecNormalize(make_vec_env(NoiseEnv, 8)), n_episodes=8, seed=0)
    log, stop = LogRecorder(model), callbacks.StopTrainingOnMaxEpisodes(10)
    model.learn(10**6, stop)
    # The stop comes with the last step of the tenth batch.
    assert (stop.n_episodes, log["rollout/episodes_per_update"]) == (80, [8] * 9)


@pytest.mark.parametrize("bar", [{"progress_bar": True}, {"callback": [callbacks.ProgressBarCallback()]}])
def test_the_progress_bar_leaves_out_inactive_envs(bar, capsys):
    model = REINFORCE("MlpPolicy", make_dummy_vec_env(BanditEnv([1]), BanditEnv([9])), n_episodes=2)
    model.learn(30, **bar)
    assert "30/30" in capsys.readouterr().out


def test_an_error_closes_the_progress_bar():
    stdout, bar = sys.stdout, ProgressBarCallback()
    with pytest.raises(ZeroDivisionError):
        REINFORCE("MlpPolicy", "CartPole-v1").learn(1000, [bar, ConvertCallback(lambda *_: 1 / 0)])
    assert (bar.pbar.disable, sys.stdout) == (True, stdout)
