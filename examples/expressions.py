"""Pretrain an LSTM on arithmetic, and fine-tune it to write 24: python examples/expressions.py"""

import math

import gymnasium as gym
import numpy as np
import torch as th
from gymnasium import spaces

from sb3_reinforce import REINFORCE, sample_episodes

STEPS = 300_000
TOKENS, LENGTH, TARGET = np.array(list("123456789+*")), 7, 24


def compute_value(text):
    """Return the value of digits with operators between them, or 0 for any other text."""
    if not (text[::2].isdigit() and set(text[1::2]) <= set("+*")):
        return 0
    return sum(math.prod(map(int, term.split("*"))) for term in text.split("+"))


class Writer(gym.vector.VectorEnv):
    """Write `LENGTH` tokens, seeing only the last one. The finished texts are scored together."""

    single_observation_space, single_action_space = (
        spaces.Discrete(len(TOKENS) + 1),
        spaces.Discrete(len(TOKENS)),
    )

    def __init__(self, num_envs=128):
        self.num_envs = num_envs

    def reset(self, *, seed=None, options=None):
        self.lengths = np.zeros(self.num_envs)
        return np.full(self.num_envs, len(TOKENS)), {}

    def step(self, tokens):
        self.lengths += 1
        return tokens, np.zeros(self.num_envs), self.lengths == LENGTH, self.lengths > LENGTH, {}

    def score_episodes(self, episodes):
        values = np.array([compute_value("".join(TOKENS[episode.actions])) for episode in episodes])
        return 1 / (1 + abs(values - TARGET))


def pretrain(policy, rng, batch_size=64, batch_count=100):
    """Fit `policy` by maximum likelihood to random valid expressions."""
    optimizer = th.optim.Adam(policy.parameters(), 1e-2)
    state = (th.zeros(1, batch_size, policy.lstm_output_dim),) * 2
    for _ in range(batch_count):
        tokens = rng.integers(9, size=(batch_size, LENGTH))
        tokens[:, 1::2] = rng.integers(9, 11, size=(batch_size, LENGTH // 2))
        inputs = th.as_tensor(np.c_[np.full(batch_size, len(TOKENS)), tokens[:, :-1]].ravel())
        distribution, _ = policy.get_distribution(inputs, state, th.zeros(len(inputs)))
        optimizer.zero_grad()
        (-distribution.log_prob(th.as_tensor(tokens.ravel())).mean()).backward()
        optimizer.step()


def report_samples(label, model):
    texts = ["".join(TOKENS[episode.actions]) for episode in sample_episodes(model, Writer(1000), 1000)]
    hits = [text for text in texts if compute_value(text) == TARGET]
    print(f"{label}: {len(hits)} of 1,000 equal {TARGET}, and {len(set(hits))} of those differ:", *hits[:3])


def main(steps=STEPS, seed=None):
    # The KL penalty towards the pretrained policy keeps the expressions valid, and rewards their diversity.
    model = REINFORCE("MlpLstmPolicy", Writer(), gamma=1, kl_coef=0.05, seed=seed, device="cpu")
    pretrain(model.policy, np.random.default_rng(seed))
    report_samples("Pretrained", model)
    report_samples("Fine-tuned", model.learn(steps))


if __name__ == "__main__":
    main()
