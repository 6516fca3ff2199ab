"""Pack a knapsack, with no setting but `gamma=1`: python examples/knapsack.py"""

import gymnasium as gym
import numpy as np
from stable_baselines3.common.env_util import make_vec_env

from sb3_reinforce import REINFORCE, evaluate_policy


class Knapsack(gym.Env):
    """Pack one item at a time, until none fits. The value of the load is paid at the end."""

    def __init__(self, n_items=20):
        self.n_items, self.capacity = n_items, 250 * n_items
        self.action_space = gym.spaces.Discrete(n_items)
        self.observation_space = gym.spaces.Dict(
            items=gym.spaces.Box(0, 1000, (n_items, 3)),  # grams, euros, and 1 if it can be packed
            room=gym.spaces.Box(0, np.inf, (1,)),  # grams
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.grams, self.euros = self.np_random.integers(1, (1000, 200), (self.n_items, 2)).T
        self.packed, self.room = np.zeros(self.n_items, bool), self.capacity
        return self.get_observation(), {}

    def step(self, item):
        self.packed[item] = True
        self.room -= self.grams[item]
        is_full = not self.action_masks().any()
        return self.get_observation(), float(self.euros @ self.packed) if is_full else 0.0, is_full, False, {}

    def action_masks(self):
        return ~self.packed & (self.grams <= self.room)

    def get_observation(self):
        items = np.array([self.grams, self.euros, self.action_masks()], np.float32).T
        return {"items": items, "room": np.array([self.room], np.float32)}


def make_model(**settings):
    return REINFORCE("PointerPolicy", Knapsack(), gamma=1, **settings)


def main(steps=300_000, seed=None):
    model = make_model(seed=seed).learn(steps)
    # No weight depends on the number of items.
    larger = REINFORCE("PointerPolicy", Knapsack(50))
    larger.set_parameters(model.get_parameters())
    for n_items, evaluated_model in ((20, model), (50, larger)):
        env = make_vec_env(Knapsack, 100, seed=1, env_kwargs={"n_items": n_items})
        print(f"{n_items} items: a load of {evaluate_policy(evaluated_model, env, 100)[0]:,.0f} euros")


if __name__ == "__main__":
    main()
