"""Kuhn poker as a PettingZoo game, and exact measures of a policy's play in it and in tic-tac-toe."""

import itertools
from functools import cache

import numpy as np
import torch as th
from gymnasium import spaces
from pettingzoo import AECEnv

HISTORIES = "", "p", "b", "pb"  # in which a player is to pass or to bet


def get_kuhn_payoff(cards, history):
    """Return the first player's chips after a finished `history`."""
    if history.endswith("bp"):
        return 1 if len(history) == 2 else -1
    return (1 + ("b" in history)) * (1 if cards[0] > cards[1] else -1)


class KuhnPoker(AECEnv):
    """Each player antes 1 chip, gets one of 3 cards, and observes its card and the betting as one index."""

    possible_agents = ("first", "second")
    SPACES = spaces.Discrete(3 * len(HISTORIES)), spaces.Discrete(2)

    def __init__(self):
        self.rng = np.random.default_rng()

    def observation_space(self, agent):
        return self.SPACES[0]

    def action_space(self, agent):
        return self.SPACES[1]

    def reset(self, seed=None, options=None):
        self.rng = self.rng if seed is None else np.random.default_rng(seed)
        self.cards, self.history, self.agents = self.rng.permutation(3), "", list(self.possible_agents)
        self.rewards, self._cumulative_rewards, self.terminations, self.truncations = (
            dict.fromkeys(self.agents, 0) for _ in range(4)
        )
        self.infos, self.agent_selection = {agent: {} for agent in self.agents}, "first"

    def observe(self, agent):
        return 3 * HISTORIES.index(self.history) + self.cards[self.possible_agents.index(agent)]

    def step(self, action):
        if action is None:
            return self._was_dead_step(action)
        self.history += "pb"[action]
        self.agent_selection = self.agents[len(self.history) % 2]
        if self.history not in HISTORIES:
            payoff = get_kuhn_payoff(self.cards, self.history)
            self.rewards, self.terminations = (
                {"first": payoff, "second": -payoff},
                dict.fromkeys(self.agents, True),
            )
            self._accumulate_rewards()


def compute_kuhn_value(bet_probabilities):
    """Return the first player's expected chips, for the probabilities ``[history, card]`` of a bet."""

    def compute_value(cards, history):
        if history not in HISTORIES:
            return get_kuhn_payoff(cards, history)
        bet = bet_probabilities[HISTORIES.index(history), cards[len(history) % 2]]
        return bet * compute_value(cards, history + "b") + (1 - bet) * compute_value(cards, history + "p")

    return np.mean([compute_value(cards, "") for cards in itertools.permutations(range(3), 2)])


def compute_kuhn_exploitability(bet_probabilities):
    """Return the mean over both seats of the chips that a best response wins."""
    gains = []
    for sign, rows in ((1, [0, 3]), (-1, [1, 2])):
        values = []
        for response in itertools.product((0, 1), repeat=6):
            probabilities = np.array(bet_probabilities, float)
            probabilities[rows] = np.reshape(response, (2, 3))
            values.append(sign * compute_kuhn_value(probabilities))
        gains.append(max(values))
    return np.mean(gains)


@th.no_grad()
def get_bet_probabilities(model):
    distribution = model.policy.get_distribution(th.arange(12, device=model.device)).distribution
    return distribution.probs[:, 1].reshape(4, 3).cpu().numpy()


def count_tictactoe_losses(model):
    """Return the number of games that greedy play loses from either seat, over all moves of the opponent."""
    lines = [*np.arange(9).reshape(3, 3), *np.arange(9).reshape(3, 3).T, [0, 4, 8], [2, 4, 6]]

    @cache
    def count_losses(board, is_our_turn):
        cells = np.array(board)  # 1 for our marks, and −1 for the opponent's
        if (sums := cells[lines].sum(1)).min() == -3 or sums.max() == 3 or cells.all():
            return int(sums.min() == -3)
        moves = np.flatnonzero(cells == 0)
        if is_our_turn:
            planes = np.stack([cells == 1, cells == -1], 1).reshape(3, 3, 2).astype(np.int8)
            observation = {"observation": planes, "action_mask": (cells == 0).astype(np.int8)}
            moves = [model.predict(observation, deterministic=True)[0]]
        mark = 1 if is_our_turn else -1
        return sum(count_losses((*board[:move], mark, *board[move + 1 :]), not is_our_turn) for move in moves)

    return count_losses((0,) * 9, True) + count_losses((0,) * 9, False)
