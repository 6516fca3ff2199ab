"""One policy in every seat of a PettingZoo game."""

import io
import itertools

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.classic import tictactoe_v3
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from benchmarks import games
from examples import connect_four
from sb3_reinforce import REINFORCE, make_self_play_env
from toys import UNSCALED, LogRecorder, get_state, run_updates

TURNS = "aabcbca"


class ScriptedGame(AECEnv):
    """Three players move in the order `TURNS`, and a fourth never does. Turn t pays seat s 10^s × (t + 1)."""

    possible_agents = "abcd"

    def observation_space(self, agent):
        return spaces.Box(0, 9, (2,))

    def action_space(self, agent):
        return spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.agents, self.turn, self.agent_selection = list("abcd"), 0, "a"
        self.rewards, self._cumulative_rewards, self.terminations, self.truncations = (
            dict.fromkeys("abcd", 0) for _ in range(4)
        )
        self.infos = {agent: {"action_mask": np.arange(3) != seat} for seat, agent in enumerate("abcd")}

    def observe(self, agent):
        return np.array(["abcd".index(agent), self.turn], np.float32)

    def step(self, action):
        if action is None:
            return self._was_dead_step(action)
        assert self.infos[self.agent_selection]["action_mask"][action]
        self._cumulative_rewards[self.agent_selection], self.turn = 0, self.turn + 1
        self.rewards = {agent: 10**seat * self.turn for seat, agent in enumerate("abcd")}
        self._accumulate_rewards()
        self.agent_selection = TURNS[self.turn % len(TURNS)]
        self.terminations = dict.fromkeys("abcd", self.turn == len(TURNS))


def test_each_player_has_an_episode_with_the_rewards_between_its_turns():
    log = LogRecorder(
        model := REINFORCE("MlpPolicy", make_self_play_env(ScriptedGame, 2), n_episodes=2, seed=0)
    )
    batch = model.learn(1).rollout_buffer
    assert batch.episode_lengths.tolist() == [3, 2, 2] * 2
    assert batch.observations.tolist() == [[0, 0], [0, 1], [0, 6], [1, 2], [1, 4], [2, 3], [2, 5]] * 2
    assert batch.rewards.tolist() == [1, 2 + 3 + 4 + 5 + 6, 7, 70, 180, 900, 1300] * 2
    assert batch.action_masks.argmin(1).tolist() == batch.observations[:, 0].tolist()
    assert [log[f"rollout/{agent}_return_mean"][0] for agent in "abcd"] == [28, 280, 2800, 28_000]
    assert model.num_timesteps == 14


def test_the_mean_update_is_the_sum_of_the_players_own_gradients():
    preferences = np.random.default_rng(0).normal(size=(12, 2))
    env, kwargs = make_self_play_env(games.KuhnPoker, 16), {"initial_preferences": preferences}
    model = REINFORCE(
        "LinearPolicy", env, 0, n_episodes=320, gamma=1, policy_kwargs=kwargs, seed=0, **UNSCALED
    )
    samples = np.array([-each["action_net.weight"][1].numpy() for each in run_updates(model, 40).gradients])
    bets, signs = games.get_bet_probabilities(model).astype(float), np.repeat([1, -1, -1, 1], 3)
    # The value is linear in each probability.
    slopes = [
        games.compute_kuhn_value(bets + each.reshape(4, 3)) - games.compute_kuhn_value(bets)
        for each in np.eye(12)
    ]
    expected = signs * slopes * (bets * (1 - bets)).ravel()
    assert abs((samples.mean(0) - expected) / (samples.std(0) / 40**0.5)).max() < 3.5
    assert np.linalg.norm(samples.mean(0) - expected) < 0.2 * np.linalg.norm(expected)


def test_kuhn_pokers_known_equilibrium_is_unexploitable():
    equilibrium = np.array([[0, 0, 0], [1 / 3, 0, 1], [0, 1 / 3, 1], [0, 1 / 3, 1]])
    assert games.compute_kuhn_value(equilibrium) == pytest.approx(-1 / 18)
    assert games.compute_kuhn_exploitability(equilibrium) == pytest.approx(0)
    assert games.compute_kuhn_exploitability(np.full((4, 3), 0.5)) == pytest.approx(11 / 24)


def test_tictactoe_is_learned_and_predict_takes_pettingzoos_observation():
    log = LogRecorder(model := REINFORCE("MlpPolicy", make_self_play_env(tictactoe_v3.raw_env, 16), seed=0))
    losses = games.count_tictactoe_losses(model)
    model.learn(20_000)
    assert games.count_tictactoe_losses(model) < 0.75 * losses
    assert log["rollout/return_vs_random"][-1] > 0.2
    (game := tictactoe_v3.env()).reset()
    for _ in range(5):
        observation = game.last()[0]
        game.step(action := model.predict(observation)[0])
        assert observation["action_mask"][action]


def test_the_magnet_trails_the_policy_and_survives_a_resume():
    model = REINFORCE("MlpPolicy", make_self_play_env(games.KuhnPoker, 4), n_steps=8, seed=0)
    start = model.policy.action_net.weight.clone()
    model.learn(1).save(file := io.BytesIO())
    th.testing.assert_close(
        model.get_reference().action_net.weight, start.lerp(model.policy.action_net.weight, 0.02)
    )
    loaded = REINFORCE.load(file, make_self_play_env(games.KuhnPoker, 4))
    for each in (model, loaded):
        each.set_random_seed(1)
        each.learn(100, reset_num_timesteps=False)
    assert get_state(loaded) == get_state(model)


class UnequalGame(ScriptedGame):
    def action_space(self, agent):
        return spaces.Discrete(3 + (agent == "c"))


def train(policy="MlpPolicy", wrap=lambda env: env, **settings):
    REINFORCE(policy, wrap(make_self_play_env(ScriptedGame, 2)), **settings).learn(1)


@pytest.mark.parametrize(
    ("run", "message"),
    [
        (lambda: make_self_play_env(UnequalGame, 1), r"'c' has the spaces .*Discrete\(4\)"),
        (lambda: make_self_play_env(ParallelEnv, 1), "parallel_to_aec"),
        (lambda: make_self_play_env(ScriptedGame(), 1), "env_fn must be a function"),
        (lambda: train("MlpLstmPolicy"), "can't use an LSTM"),
        (lambda: train(group_size=2), "can't use group_size"),
        (lambda: train(wrap=VecNormalize), "can't use VecNormalize"),
        (lambda: train(wrap=lambda env: VecFrameStack(env, 2)), "can't use VecFrameStack"),
    ],
)
def test_what_cannot_work_is_rejected(run, message):
    with pytest.raises((TypeError, ValueError), match=message):
        run()


def test_connect_four_is_played_in_the_terminal(monkeypatch, capsys):
    answers = itertools.cycle(["", "9", *"1234567"])
    monkeypatch.setattr("builtins.input", lambda _: next(answers))
    connect_four.main(steps=1, seed=0)
    *lines, result = capsys.readouterr().out.splitlines()
    assert result in ("You win", "A draw", "You lose")
    assert "".join(lines[-6:]).count("O") == "".join(lines[-6:]).count("X") + 1 >= 3
