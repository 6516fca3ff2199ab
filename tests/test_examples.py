"""The worked examples run, and the solvers that they are compared with are exact."""

import itertools
import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.solvers import solve_knapsack
from examples import cvrp, expressions, tsp
from examples.knapsack import Knapsack
from sb3_reinforce import REINFORCE, evaluate_policy

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.mark.parametrize(
    ("name", "steps", "low", "high"),
    [("knapsack", 12_000, 1450, 1700), ("dispatching", 25_000, 2, 6)],
)
def test_an_example_learns(name, steps, low, high, tmp_path, monkeypatch, capsys):
    def get_printed_score():
        main(steps=steps, seed=0)
        return float(re.search(r"[\d.]{3,}", capsys.readouterr().out.replace(",", ""))[0])

    monkeypatch.chdir(tmp_path)
    main = runpy.run_path(str(EXAMPLES / f"{name}.py"))["main"]
    assert low < get_printed_score() < high
    # The bounds are meaningful only if the same model fails them without training.
    monkeypatch.setattr(REINFORCE, "learn", lambda model, steps: model)
    assert not low < get_printed_score() < high


@settings(max_examples=10)
@given(st.integers(0, 1000))
def test_the_knapsack_solver_matches_exhaustive_search(seed):
    (knapsack := Knapsack(8)).reset(seed=seed)
    loads = np.array(list(itertools.product([0, 1], repeat=8)))
    assert (
        solve_knapsack(knapsack)
        == (loads @ knapsack.euros)[loads @ knapsack.grams <= knapsack.capacity].max()
    )


def test_fine_tuning_raises_the_score_of_a_pretrained_lstm():
    model = REINFORCE("MlpLstmPolicy", expressions.Writer(), gamma=1, kl_coef=0.05, seed=0, device="cpu")
    expressions.pretrain(model.policy, np.random.default_rng(0), batch_count=40)
    before = evaluate_policy(model, expressions.Writer(500), 500, deterministic=False)[0]
    after = evaluate_policy(model.learn(40_000), expressions.Writer(500), 500, deterministic=False)[0]
    assert after > 1.3 * before > 0.1


POINTS = np.array([[10, 0], [300, 40], [250, 700], [900, 650], [520, 310], [40, 880]])


def write_instance(path, header, sections=""):
    rows = "\n".join(f"{index + 1} {x} {y}" for index, (x, y) in enumerate(POINTS))
    path.write_text(
        f"{header}\nDIMENSION : 6\nEDGE_WEIGHT_TYPE : EUC_2D\nNODE_COORD_SECTION\n{rows}\n{sections}EOF\n"
    )
    return path


def measure_path(nodes):
    return np.hypot(*np.diff(POINTS[list(nodes)].T)).sum()


def test_the_tsp_example_solves_a_tsplib_file(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    tsp.main(write_instance(tmp_path / "six.tsp", "TYPE : TSP"), steps=1, seed=0)
    length, tour = re.search(r"length ([\d.]+): (.*)", capsys.readouterr().out).groups()
    best = min(measure_path((0, *order, 0)) for order in itertools.permutations(range(1, 6)))
    assert sorted(tour := list(map(int, tour.split()))) == list(range(6))
    assert [float(length), measure_path([*tour, tour[0]])] == pytest.approx([best, best], rel=1e-4)
    assert Path("tsp.png").exists()


def test_the_cvrp_example_solves_a_cvrplib_file(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    demands = "DEMAND_SECTION\n1 0\n2 5\n3 5\n4 5\n5 5\n6 10\nDEPOT_SECTION\n1\n-1\n"
    cvrp.main(write_instance(tmp_path / "six.vrp", "TYPE : CVRP\nCAPACITY : 10", demands), steps=1, seed=0)
    length, nodes = re.search(r"length ([\d.]+): (.*)", capsys.readouterr().out).groups()
    best = min(
        measure_path((0, 5, 0, a, b, 0, c, d, 0)) for a, b, c, d in itertools.permutations(range(1, 5))
    )
    assert [float(length), measure_path(map(int, nodes.split()))] == pytest.approx([best, best], rel=1e-4)
    assert Path("cvrp.png").exists()
