"""The reference solutions of the examples."""

import itertools

import numpy as np
from scipy.spatial.distance import cdist

DISTANCE_SCALE = 10**6  # LKH and PyVRP take whole numbers
PYVRP_ITERATIONS = 600


def solve_knapsack(knapsack):
    """Return the optimal value, by dynamic programming over the weight."""
    best = np.zeros(knapsack.capacity + 1)
    for grams, euros in zip(knapsack.grams, knapsack.euros, strict=True):
        best[grams:] = np.maximum(best[grams:], best[:-grams] + euros)
    return best[-1]


def solve_tsp(cities):
    """Return the length of LKH's tour."""
    import elkai

    distances = cdist(cities, cities)
    tour = elkai.DistanceMatrix(np.rint(DISTANCE_SCALE * distances).astype(int).tolist()).solve_tsp(runs=2)
    return distances[tour[:-1], tour[1:]].sum()


def solve_cvrp(items, capacity):
    """Return the length of PyVRP's routes, for items as in examples/cvrp.py."""
    import pyvrp

    model, distances = pyvrp.Model(), cdist(items[:, :2], items[:, :2])
    locations = [model.add_location(x, y) for x, y in items[:, :2].tolist()]
    model.add_depot(locations[0])
    for location, demand in zip(locations[1:], items[1:, 2].tolist(), strict=True):
        model.add_client(location, delivery=round(capacity * demand) * DISTANCE_SCALE // 1000)
    model.add_vehicle_type(len(items), capacity * DISTANCE_SCALE // 1000)
    for start, end in itertools.product(range(len(items)), repeat=2):
        model.add_edge(locations[start], locations[end], round(DISTANCE_SCALE * distances[start, end]))
    return model.solve(pyvrp.stop.MaxIterations(PYVRP_ITERATIONS), display=False).cost() / DISTANCE_SCALE


def run_clarke_wright(items):
    """Return the length of the routes of the parallel savings heuristic."""
    distances = cdist(items[:, :2], items[:, :2])
    savings = distances[0] + distances[0, :, None] - distances
    routes, length = {node: [node] for node in range(1, len(items))}, 2 * distances[0].sum()
    for first, second in sorted(itertools.combinations(routes, 2), key=lambda pair: -savings[pair]):
        head, tail = routes[first], routes[second]
        head, tail = head[:: 1 if head[-1] == first else -1], tail[:: 1 if tail[0] == second else -1]
        is_joinable = second not in head and (head[-1], tail[0]) == (first, second)
        if is_joinable and items[head + tail, 2].sum() <= 1 + 1e-5:
            routes |= dict.fromkeys(head + tail, head + tail)
            length -= savings[first, second]
    return length


def run_shortest_queue_policy(dispatching):
    """Return the total reward of sending each job to the shortest queue, with ties to the fastest server."""
    total, done = 0, False
    while not done:
        lengths = dispatching.get_queue_lengths()
        _, reward, done, _, _ = dispatching.step(np.flatnonzero(lengths == lengths.min())[-1])
        total += reward
    return total
