"""The test instances of the routing benchmarks, their reference solutions, and a policy's gap to those."""

from typing import NamedTuple

import numpy as np
import torch as th

from benchmarks import race_cache, solvers
from examples import cvrp, tsp
from sb3_reinforce import sample_episodes

INSTANCE_COUNT, INSTANCE_SEED, CAPACITY = 1000, 10**6, 30
CACHE_DIRECTORY = "runs/routing"
MAX_ROWS = 5000  # of an evaluation's vector env


class Problem(NamedTuple):
    """:param size: The number of cities or customers"""

    kind: str
    size: int

    def __str__(self):
        return f"{self.kind.upper()}{self.size}"

    def make_model(self, **settings):
        return (tsp if self.kind == "tsp" else cvrp).make_model(self.size, **settings)

    def make_env(self, row_count, device="cpu"):
        return (tsp.TSP if self.kind == "tsp" else cvrp.CVRP)(row_count, self.size, device=device)

    def draw_instances(self, seed=INSTANCE_SEED, count=INSTANCE_COUNT):
        """Return ``[instance, item, feature]``, distributed as in Kool et al. (2019)."""
        rng = np.random.default_rng(seed)
        points = rng.random((count, self.size + (self.kind == "cvrp"), 2), np.float32)
        if self.kind == "tsp":
            return points
        demands = np.c_[-np.ones(count), rng.integers(1, 10, (count, self.size)) / CAPACITY]
        return np.dstack([points, demands.astype(np.float32)])

    def compute_reference_lengths(self):
        """Return the length of LKH's or PyVRP's solution of each test instance."""
        solve = solvers.solve_tsp if self.kind == "tsp" else lambda items: solvers.solve_cvrp(items, CAPACITY)
        dependencies = INSTANCE_COUNT, INSTANCE_SEED, race_cache.hash_code(solvers)
        return np.array(
            race_cache.load_or_run(
                CACHE_DIRECTORY,
                f"{self}-reference",
                dependencies,
                lambda: [*map(solve, self.draw_instances())],
            )
        )

    def compute_gap(self, lengths):
        """Return the mean excess of `lengths` over the reference, as a fraction."""
        return float(np.mean(lengths / self.compute_reference_lengths() - 1))

    def compute_single_lengths(self, model, instances):
        """Return the length of one greedy solution of each instance. In CVRP it picks its first customer."""
        return self._play_greedily(model, instances, len(instances), from_depot=True)

    def compute_greedy_lengths(self, model, instances):
        """Return ``[instance, start]``: the length of the greedy solution from each city or customer."""
        parts = np.array_split(instances, -(-len(instances) * self.size // MAX_ROWS))
        lengths = [self._play_greedily(model, part, len(part) * self.size) for part in parts]
        return np.concatenate(lengths).reshape(-1, self.size)

    def _play_greedily(self, model, instances, row_count, **options):
        options["cities" if self.kind == "tsp" else "items"] = th.as_tensor(instances)
        env = self.make_env(row_count, model.device)
        episodes = sample_episodes(model, env, row_count, options=options, deterministic=True)
        return np.array([-episode.total_reward for episode in episodes])


PROBLEMS = {str(each): each for each in (Problem("tsp", 20), Problem("tsp", 50), Problem("cvrp", 20))}
