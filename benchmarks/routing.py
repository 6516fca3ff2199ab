"""
`AttentionPolicy` with no settings on 1,000 fresh routing instances, against LKH, PyVRP and RL4CO's POMO.

    python -m benchmarks.routing race [TSP20 TSP50 CVRP20]
    python -m benchmarks.routing quality [TSP20 ...] --steps 40e6 --rows 128 --device cpu --files eil51.tsp
"""

import argparse
import itertools
import time
import warnings
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np

from benchmarks import race_cache, solvers
from benchmarks.harness import measure_learning_speed, print_header, print_row
from benchmarks.routing_problems import CACHE_DIRECTORY, PROBLEMS
from examples import cvrp, tsp
from sb3_reinforce.runs.hardware import use_one_thread

PEER_SECONDS, TUNING_SECONDS = 600, 30
PEER_SETTINGS = [("own", 3e-4, 8), ("ours", 1e-3, 8), ("ours", 2e-3, 8), ("ours", 2e-3, 16)]
OUR_SECONDS = 37.5, 75, 150, 300, 600
SEED, TUNING_SEED = 1001, 0


def run_peer(problem):
    """Return POMO's best settings in short runs, and its lengths after a full run with those."""
    from benchmarks import pomo

    def compute_tuning_length(settings):
        model = pomo.train_pomo(problem, *settings, TUNING_SECONDS, TUNING_SEED)
        return np.mean(pomo.compute_best_lengths(model, problem, problem.draw_instances(TUNING_SEED, 100)))

    settings = min(PEER_SETTINGS, key=compute_tuning_length)
    model = pomo.train_pomo(problem, *settings, PEER_SECONDS, SEED)
    return settings, pomo.compute_best_lengths(model, problem, problem.draw_instances())


def load_or_run_peer(problem):
    source = Path(__file__).with_name("pomo.py").read_text()
    dependencies = (
        source,
        race_cache.hash_code(run_peer),
        PEER_SETTINGS,
        PEER_SECONDS,
        TUNING_SECONDS,
        version("torch"),
    )
    return race_cache.load_or_run(
        CACHE_DIRECTORY, f"{problem}-pomo", dependencies, partial(run_peer, problem)
    )


def report_race(problem):
    """Print our gap after whole calls of `learn` of doubling length, until one matches POMO's."""
    settings, lengths = load_or_run_peer(problem)
    print_row(problem, f"POMO {settings}", PEER_SECONDS, f"{(peer_gap := problem.compute_gap(lengths)):.2%}")
    speed = measure_learning_speed(problem.make_model(seed=TUNING_SEED), 5)
    for budget in OUR_SECONDS:
        model, start_time = problem.make_model(seed=SEED), time.process_time()
        model.learn(int(0.95 * budget * speed))
        speed = model.num_timesteps / (seconds := time.process_time() - start_time)
        gap = problem.compute_gap(problem.compute_greedy_lengths(model, problem.draw_instances()).min(1))
        print_row(problem, f"ours, {model.num_timesteps:,} steps", f"{seconds:.0f}", f"{gap:.2%}")
        if gap <= peer_gap:
            return


def report_quality(problem, options):
    model, start_time = (
        problem.make_model(num_envs=options.rows, device=options.device, seed=SEED),
        time.perf_counter(),
    )
    model.learn(options.steps)
    seconds, instances = time.perf_counter() - start_time, problem.draw_instances()
    images = np.array([tsp.mirror_points(points) for points in instances[:, :, :2]]).swapaxes(0, 1)
    lengths = np.array(
        [problem.compute_greedy_lengths(model, np.dstack([image, instances[:, :, 2:]])) for image in images]
    )
    single_lengths = problem.compute_single_lengths(model, instances)
    gaps = [problem.compute_gap(each) for each in (single_lengths, lengths[0].min(1), lengths.min((0, 2)))]
    print_row(problem, f"{model.num_timesteps:,}", f"{seconds:.0f}", *(f"{gap:.2%}" for gap in gaps))
    if problem.kind == "cvrp":
        savings_gap = problem.compute_gap([solvers.run_clarke_wright(items) for items in instances])
        print_row("Clarke-Wright", "", "", f"{savings_gap:.2%}", "", "")
    for path in options.files:
        if (Path(path).suffix == ".tsp") == (problem.kind == "tsp"):
            print_row(
                f"{Path(path).name}, the best of 1,000 samples", "", "", solve_file(model, path), "", ""
            )


def solve_file(model, path):
    """Return the length of our solution, with distances rounded as TSPLIB and CVRPLIB round them."""
    if Path(path).suffix == ".tsp":
        nodes = tsp.solve_instance(model, points := tsp.read_cities(path))
    else:
        points, demands = cvrp.read_instance(path)
        nodes = cvrp.solve_instance(model, points, demands)
    return int(
        sum(round(np.hypot(*(points[a] - points[b]))) for a, b in itertools.pairwise([*nodes, nodes[0]]))
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=["race", "quality"])
    parser.add_argument("problems", nargs="*", metavar="PROBLEM", default=list(PROBLEMS))
    parser.add_argument("--steps", type=float, default=40e6)
    parser.add_argument("--rows", type=int, default=128)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--files", nargs="*", default=[], help="TSPLIB and CVRPLIB files to solve")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    use_one_thread()
    if options.part == "race":
        print_header("Problem", "Solver", "CPU-seconds", "Gap of the best start")
    else:
        print_header("Problem", "Steps", "Seconds", "One greedy solution", "The best start", "With 8 images")
    for name in options.problems:
        report_race(PROBLEMS[name]) if options.part == "race" else report_quality(PROBLEMS[name], options)
