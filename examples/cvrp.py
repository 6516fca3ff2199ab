"""The capacitated vehicle routing problem (CVRP): python examples/cvrp.py [a CVRPLIB file]"""

import sys

import gymnasium as gym
import numpy as np
import torch as th
from gymnasium import spaces
from matplotlib.figure import Figure

from sb3_reinforce import REINFORCE, sample_episodes

STEPS = 10_000_000


class CVRP(gym.vector.VectorEnv):
    """
    Serve every customer from the depot, which is item 0. The last step pays minus the distance driven.

    An item is x, y, and a demand as a fraction of the vehicle's capacity, or −1 for the depot. Row i starts
    at customer i, modulo their number, or with the option ``from_depot`` wherever the policy chooses. The
    option ``items`` sets the instances.
    """

    def __init__(self, num_envs, n_customers=20, capacity=30, device="cpu"):
        self.num_envs, self.count, self.capacity = num_envs, n_customers + 1, capacity
        self.rows, self.generator = th.arange(num_envs, device=device), th.Generator(device)
        self.single_action_space = spaces.Discrete(self.count)
        self.single_observation_space = spaces.Dict(
            items=spaces.Box(-1, 1, (self.count, 3)),
            current_item=spaces.Discrete(self.count),
            load=spaces.Box(0, 1, (1,)),
            action_mask=spaces.MultiBinary(self.count),
        )

    def reset(self, *, seed=None, options=None):
        options, device = options or {}, self.rows.device
        if seed is not None:
            self.generator.manual_seed(seed)
        shape = self.num_envs // options.get("group_size", 1), self.count, 3
        items = th.rand(shape, generator=self.generator, device=device)
        items[:, :, 2], items[:, 0, 2] = (1 + 9 * items[:, :, 2]).floor() / self.capacity, -1
        items = th.as_tensor(options.get("items", items), device=device)
        self.items = items.repeat_interleave(self.num_envs // len(items), 0)
        self.unserved, self.position = self.items[:, :, 2] >= 0, self.items[:, 0, :2]
        self.load, self.distance = th.zeros(2, self.num_envs, device=device)
        starts = 0 * self.rows if options.get("from_depot") else 1 + self.rows % (self.count - 1)
        return self.step(starts)[0], {}

    def step(self, nodes):
        item, is_at_depot = self.items[self.rows, nodes], nodes == 0
        self.distance, self.position = self.distance + (item[:, :2] - self.position).norm(dim=1), item[:, :2]
        self.load = th.where(is_at_depot, 0, self.load + item[:, 2])
        self.unserved = self.unserved.scatter(1, nodes[:, None], False)
        terminated = is_at_depot & ~self.unserved.any(1)
        mask = self.unserved & (self.items[:, :, 2] + self.load[:, None] <= 1 + 1e-5)
        mask[:, 0] = ~is_at_depot | terminated
        state = {"current_item": nodes, "load": self.load[:, None], "action_mask": mask}
        return (
            {"items": self.items, **state},
            -self.distance * terminated,
            terminated,
            th.zeros_like(terminated),
            {},
        )


def make_model(n_customers=20, capacity=30, num_envs=128, device="cpu", **settings):
    # Eight solutions of the same instance are each other's baseline.
    env = CVRP(num_envs, n_customers, capacity, device)
    return REINFORCE("AttentionPolicy", env, gamma=1, group_size=8, device=device, **settings)


def mirror_items(points, demands):
    """Return the items of the 8 symmetric images of points in the unit square."""
    flipped = [abs(points - corner) for corner in ([0, 0], [0, 1], [1, 0], [1, 1])]
    images = [np.c_[image[:, ::order], [-1, *demands[1:]]] for image in flipped for order in (1, -1)]
    return np.array(images, np.float32)


def solve_instance(model, points, demands, n_samples=1000):
    """Return the nodes of the best of `n_samples` solutions. `demands` are fractions of the capacity."""
    images = mirror_items((points - points.min(0)) / np.ptp(points, axis=0).max(), demands)
    episodes = sample_episodes(model, CVRP(n_samples, len(points) - 1), n_samples, options={"items": images})
    best = max(episodes, key=lambda episode: episode.total_reward)
    return [0, best.observations["current_item"][0], *best.actions]


def read_instance(path):
    import vrplib

    instance = vrplib.read_instance(path, compute_edge_weights=False)
    return instance["node_coord"], instance["demand"] / instance["capacity"]


def main(path=None, steps=STEPS, seed=None):
    rng = np.random.default_rng(0)
    points, demands = read_instance(path) if path else (rng.random((21, 2)), rng.integers(1, 10, 21) / 30)
    model = make_model(len(points) - 1, max(9, 5 / demands[1:].mean()), seed=seed).learn(steps)
    nodes = np.array(solve_instance(model, points, demands))
    figure = Figure(figsize=(4, 4.2), layout="constrained")
    title = f"Routes of length {np.hypot(*np.diff(points[nodes].T)).sum():.5g}"
    axes = figure.add_subplot(title=title, aspect="equal", xticks=[], yticks=[])
    for route in np.split(nodes[:-1], np.flatnonzero(nodes == 0)[1:-1]):
        axes.plot(*points[[*route, 0]].T, "o-")
    figure.savefig("cvrp.png")
    print(f"{title}:", *nodes)


if __name__ == "__main__":
    main(*sys.argv[1:2])
