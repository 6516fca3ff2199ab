"""The travelling salesman problem (TSP), trained as POMO is: python examples/tsp.py [a TSPLIB file]"""

import sys

import gymnasium as gym
import numpy as np
import torch as th
from gymnasium import spaces
from matplotlib.figure import Figure

from sb3_reinforce import REINFORCE, sample_episodes

STEPS = 10_000_000


class TSP(gym.vector.VectorEnv):
    """
    Visit every city once, and return to the first. The last step pays minus the tour's length.

    Row i starts in city i, modulo the number of cities. The option ``cities`` sets the instances.
    """

    def __init__(self, num_envs, n_cities=20, device="cpu"):
        self.num_envs, self.n_cities, self.generator = num_envs, n_cities, th.Generator(device)
        self.rows = th.arange(num_envs, device=device)
        self.single_action_space = spaces.Discrete(n_cities)
        self.single_observation_space = spaces.Dict(
            items=spaces.Box(0, 1, (n_cities, 2)),
            first_item=spaces.Discrete(n_cities),
            current_item=spaces.Discrete(n_cities),
            action_mask=spaces.MultiBinary(n_cities),
        )

    def reset(self, *, seed=None, options=None):
        options, device = options or {}, self.rows.device
        if seed is not None:
            self.generator.manual_seed(seed)
        shape = self.num_envs // options.get("group_size", 1), self.n_cities, 2
        cities = options.get("cities", th.rand(shape, generator=self.generator, device=device))
        self.cities = th.as_tensor(cities, device=device).repeat_interleave(self.num_envs // len(cities), 0)
        self.tour, self.unvisited = [], th.ones_like(self.cities[..., 0], dtype=th.bool)
        return self.visit_cities(self.rows % self.n_cities), {}

    def step(self, cities):
        observations, is_last = self.visit_cities(cities), len(self.tour) == self.n_cities
        rewards, terminated = th.zeros_like(self.cities[:, 0, 0]), th.full_like(self.rows, is_last).bool()
        if is_last:
            path = self.cities[self.rows[:, None], th.stack(self.tour, 1)]
            rewards -= (path - path.roll(1, 1)).norm(dim=2).sum(1)
        return observations, rewards, terminated, th.zeros_like(terminated), {}

    def visit_cities(self, cities):
        self.tour.append(cities)
        self.unvisited = self.unvisited.scatter(1, cities[:, None], False)
        indices = {"first_item": self.tour[0], "current_item": cities}
        return {"items": self.cities, **indices, "action_mask": self.unvisited}


def make_model(n_cities=20, num_envs=128, device="cpu", **settings):
    # Eight tours of the same cities are each other's baseline.
    env = TSP(num_envs, n_cities, device)
    return REINFORCE("AttentionPolicy", env, gamma=1, group_size=8, device=device, **settings)


def mirror_points(points):
    """Return the 8 symmetric images of points in the unit square, which all have the same best tour."""
    flipped = [abs(points - corner) for corner in ([0, 0], [0, 1], [1, 0], [1, 1])]
    return np.array([image[..., ::order] for image in flipped for order in (1, -1)], np.float32)


def solve_instance(model, cities, n_samples=1000):
    """Return the best of `n_samples` tours, for any number of cities in any units."""
    images = mirror_points((cities - cities.min(0)) / np.ptp(cities, axis=0).max())
    episodes = sample_episodes(model, TSP(n_samples, len(cities)), n_samples, options={"cities": images})
    best = max(episodes, key=lambda episode: episode.total_reward)
    return [best.observations["first_item"][0], *best.actions]


def read_cities(path):
    import vrplib

    return vrplib.read_instance(path, compute_edge_weights=False)["node_coord"]


def main(path=None, steps=STEPS, seed=None):
    cities = read_cities(path) if path else np.random.default_rng(0).random((20, 2))
    tour = solve_instance(make_model(len(cities), seed=seed).learn(steps), cities)
    x, y = cities[[*tour, tour[0]]].T
    figure = Figure(figsize=(4, 4.2), layout="constrained")
    title = f"A tour of length {np.hypot(np.diff(x), np.diff(y)).sum():.5g}"
    figure.add_subplot(title=title, aspect="equal", xticks=[], yticks=[]).plot(x, y, "o-")
    figure.savefig("tsp.png")
    print(f"{title}:", *tour)


if __name__ == "__main__":
    main(*sys.argv[1:2])
