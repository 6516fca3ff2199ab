"""A user's baseline and bonus. The files in data/ refer to these classes by their import path."""

import torch as th

from sb3_reinforce.update import Baseline, Bonus


class LearnedConstant(Baseline):
    """A parameter that a loss trains, plus a buffer that `fit` updates."""

    def __init__(self):
        super().__init__()
        self.offset = th.nn.Parameter(th.zeros(()))
        self.register_buffer("last_mean", th.zeros(()))

    def predict(self, chunk):
        return self.offset.item()

    def loss(self, chunk, update):
        return (self.offset - chunk.tensor(update.returns[chunk.rows])).square().sum() / len(update.returns)

    def fit(self, update):
        self.last_mean.fill_(update.return_statistics.mean)


class Gini(Bonus):
    needs_all_log_probs = True

    def values(self, chunk):
        return 1 - chunk.all_log_probs.exp().square().sum(1)
