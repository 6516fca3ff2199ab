"""Acting while emulators run, and features that are cached from acting, change nothing but the time."""

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.callbacks import BaseCallback

from sb3_reinforce import REINFORCE, make_batched_env
from sb3_reinforce.features import CoarseFrames
from sb3_reinforce_envs.pong import PongEnv
from toys import BatchRecorder, get_weights, perturb_weights, run_updates

NETWORK = {"features_extractor_class": CoarseFrames, "normalize_images": False, "net_arch": [8]}


def build(n_envs=4, policy="MlpPolicy", overlaps=True, network=None, **settings):
    env = make_batched_env("PongRally-v0", n_envs, repeat_action_probability=0.25)
    env.can_overlap = overlaps
    return perturb_weights(
        REINFORCE(policy, env, 1e-3, policy_kwargs=NETWORK | (network or {}), seed=0, **settings)
    )


@pytest.mark.parametrize(
    "settings",
    [
        {"n_envs": 2, "n_steps": 70},
        {"n_envs": 5, "n_episodes": 7},
        {"policy": "MlpLstmPolicy", "n_steps": 70},
    ],
    ids=str,
)
def test_the_batches_and_the_gradients_are_those_without_overlap(settings):
    overlapped, plain = (run_updates(build(overlaps=overlaps, **settings), 2) for overlaps in (True, False))
    for ours, theirs in zip(overlapped.batches, plain.batches, strict=True):
        for name in ("observations", "actions", "rewards", "episode_lengths", "episode_envs"):
            assert np.array_equal(getattr(ours, name), getattr(theirs, name))
    for name, gradient in plain.gradients[-1].items():
        assert overlapped.gradients[-1][name].numpy() == pytest.approx(gradient.numpy(), abs=1e-4)


def test_emulators_run_during_callbacks_but_not_during_the_update(monkeypatch):
    class Watcher(BaseCallback):
        handles_inactive_envs = True

        def _on_step(self):
            at_steps.append(len(running))
            return True

        def _on_rollout_end(self):
            at_updates.append(len(running))

    running, at_steps, at_updates = set(), [], []
    start, finish = PongEnv.start_step, PongEnv.finish_step
    monkeypatch.setattr(PongEnv, "start_step", lambda game, action: running.add(game) or start(game, action))
    monkeypatch.setattr(PongEnv, "finish_step", lambda game: running.remove(game) or finish(game))
    build().learn(500, Watcher())
    assert at_steps[:20] == [2] * 20
    assert len(at_updates) > 1 and not any(at_updates)


def test_a_seed_gives_the_same_weights_also_after_a_stop_in_mid_step():
    def train():
        model = build().learn(1000, lambda values, _: values["n_steps"] < 5)
        with pytest.raises(gym.error.ResetNeeded):
            model.get_env().step(np.zeros(4, int))
        return get_weights(model.learn(500))

    assert np.array_equal(train(), train())


@pytest.mark.filterwarnings("ignore:.*reads the rows")
def test_a_callback_that_reads_rows_leaves_whole_rallies():
    model, recorder = build(n_steps=1), BatchRecorder(3)
    model.learn(10**6, [lambda values, _: values["dones"] is not None, recorder])
    for batch in recorder.batches:
        assert np.flatnonzero(batch.rewards).tolist() == (batch.episode_lengths.cumsum() - 1).tolist()
    assert model.num_timesteps > sum(batch.size() for batch in recorder.batches) + model.n_envs


def test_observations_that_were_acted_on_cannot_be_edited():
    with pytest.raises(ValueError, match="read-only"):
        build().learn(1, lambda values, _: values["new_obs"].fill(0))


class Uncached(CoarseFrames):
    def forward(self, observations):
        return super().forward(observations)


class Editing(BaseCallback):
    def __init__(self, edit):
        super().__init__()
        self.edit = edit

    def _on_step(self):
        return True

    def _on_rollout_end(self):
        observations = self.model.rollout_buffer.observations
        observations[:] = EDITS[self.edit](observations)


EDITS = {
    "none": lambda frames: frames,
    "flip": lambda frames: frames[:, :, ::-1],
    "reorder": lambda frames: frames[::-1],
}


@pytest.mark.parametrize("policy", ["MlpPolicy", "MlpLstmPolicy"])
@pytest.mark.parametrize("edit", EDITS)
def test_the_update_from_cached_features_is_that_from_the_frames(policy, edit):
    def train(extractor):
        model = build(policy=policy, network={"features_extractor_class": extractor})
        model.learn(1, Editing(edit))
        assert (model.rollout_buffer.cached_features is not None) == (
            extractor is CoarseFrames and edit == "none"
        )
        gradients = [each.grad.numpy() for each in model.policy.parameters() if each.grad is not None]
        return [*gradients, model.policy.features_extractor.standardize.sums.numpy()]

    for cached, uncached in zip(train(CoarseFrames), train(Uncached), strict=True):
        assert cached == pytest.approx(uncached, rel=1e-4, abs=1e-4)
