import csv

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sb3_reinforce import REINFORCE
from sb3_reinforce.book import exact_gradient, exact_values, experiments, figures, measure_gradient
from sb3_reinforce.book.corridor import compute_exact_variance
from sb3_reinforce.cli import main
from toys import NoiseEnv, get_state, perturb_weights

CORRIDOR = gym.make("ShortCorridor-v0")


def compute_softmax(preferences):
    return np.exp(preferences) / np.exp(preferences).sum(axis=-1, keepdims=True)


@given(st.floats(0.01, 0.99))
def test_the_corridors_closed_form(p):
    assert exact_values(CORRIDOR, [1 - p, p])[0] == pytest.approx(2 * (p - 2) / (p * (1 - p)))
    slope = 2 * (p**2 - 4 * p + 2) / (p * (1 - p))
    assert exact_gradient(CORRIDOR, [1 - p, p]) == pytest.approx([-slope, slope], abs=1e-8)


def test_known_values():
    assert exact_values("ShortCorridor-v0", [0.5, 0.5]) == pytest.approx([-12, -10, -6, 0])
    assert exact_values(CORRIDOR, [[0, 1], [1, 0], [0, 1]]) == pytest.approx([-3, -2, -1, 0])
    assert exact_values(CORRIDOR, [1, 0], gamma=0.5) == pytest.approx([-2, -2, -2, 0])
    assert exact_gradient(CORRIDOR, [0.7, 0.3])[1] == pytest.approx(8.48, abs=0.005)


@given(st.integers(0, 1000), st.sampled_from([0.5, 0.95, 1]))
def test_the_gradient_of_a_table_matches_finite_differences(seed, gamma):
    maze = gym.make("Maze-v0", size=(4, 3), maze_seed=seed, loops=True)
    preferences, direction = np.random.default_rng(seed).normal(size=(2, 12, 4))
    above, below = (
        exact_values(maze, compute_softmax(preferences + step * direction), gamma)[0]
        for step in (1e-5, -1e-5)
    )
    slope = (exact_gradient(maze, compute_softmax(preferences), gamma) * direction).sum()
    assert slope == pytest.approx((above - below) / 2e-5, rel=1e-4, abs=1e-8)


TOY_TEXT = {
    "FrozenLake-v1": {},
    "CliffWalking-v1": {"is_slippery": True},
    "Taxi-v4": {"is_rainy": True},
}


@pytest.mark.parametrize("env_id", TOY_TEXT)
def test_gymnasiums_tables_satisfy_the_bellman_equations_and_match_finite_differences(env_id):
    env, rng, gamma = gym.make(env_id, **TOY_TEXT[env_id]).unwrapped, np.random.default_rng(0), 0.8
    preferences, direction = rng.normal(size=(2, env.observation_space.n, env.action_space.n))
    values, probs = exact_values(env, compute_softmax(preferences), gamma), compute_softmax(preferences)
    for state, value in enumerate(values):
        bellman_backup = sum(
            probs[state, action] * probability * (reward + (not terminated) * gamma * values[next_state])
            for action, outcomes in env.P[state].items()
            for probability, next_state, reward, terminated in outcomes
        )
        assert value == pytest.approx(bellman_backup) or (value == 0 and not env.initial_state_distrib[state])

    def compute_objective(step):
        return env.initial_state_distrib @ exact_values(
            env, compute_softmax(preferences + step * direction), gamma
        )

    slope = (exact_gradient(env, probs, gamma) * direction).sum()
    assert slope == pytest.approx((compute_objective(1e-5) - compute_objective(-1e-5)) / 2e-5, rel=1e-5)


def test_known_values_of_gymnasiums_tables():
    assert exact_values("FrozenLake-v1", [0.25] * 4)[0] == pytest.approx(0.0139398, abs=1e-7)
    # Up, along the cliff, and down.
    policy = np.eye(4)[[2] * 24 + [1] * 11 + [2] + [0] * 12]
    assert exact_values("CliffWalking-v1", policy)[[36, 35, 47]].tolist() == pytest.approx([-13, -1, 0])


def test_a_maze_of_40000_cells():
    maze = gym.make("Maze-v0", size=(200, 200))
    values = exact_values(maze, [0.25] * 4, gamma=0.5)
    assert values[0] == pytest.approx(-0.1 / 40_000 / 0.5)


@pytest.mark.parametrize(
    "settings",
    [
        {"use_baseline": False},
        {"use_baseline": False, "estimator": "trajectory"},
        {},
        {"estimator": "trajectory"},
    ],
    ids=str,
)
def test_the_measured_mean_and_variance_are_the_exact_ones(settings):
    mean, variance = experiments.measure_estimator(0, 0.3, 50_000, **settings)
    assert variance == pytest.approx(compute_exact_variance(0.3, **settings), rel=0.2)
    assert mean == pytest.approx(8.476, abs=3.5 * (variance / 50_000) ** 0.5)


def test_measuring_a_network_with_the_defaults_gives_the_exact_gradient():
    env = make_vec_env("FrozenLake-v1", 8, env_kwargs={"desc": ["SF", "HG"]})
    model = REINFORCE("MlpPolicy", env, gamma=0.9, ent_coef=1, policy_kwargs={"net_arch": [3]}, seed=0).learn(
        2000
    )
    before, exact = get_state(model), exact_gradient(env, model)
    measurement = measure_gradient(model, 8000, seed=0, discount_gradient=True, n_episodes=40)
    assert get_state(model) == before
    assert measurement.mean.keys() == exact.keys()
    for name, gradient in exact.items():
        assert (abs(measurement.mean[name] - gradient) <= 4 * measurement.standard_error[name] + 1e-9).all()
    assert abs(exact["action_net.bias"] / measurement.standard_error["action_net.bias"]).max() > 10


def test_measuring_leaves_vec_normalize_unchanged():
    model = REINFORCE("MlpPolicy", env := VecNormalize(make_vec_env(NoiseEnv, 2)), group_size=2).learn(1)
    count = env.obs_rms.count
    assert measure_gradient(model, 5).episodes == 4
    assert (env.obs_rms.count, env.training) == (count, True)


@pytest.mark.parametrize(("policy", "observation"), [("LinearPolicy", "cell"), ("MlpPolicy", "xy")])
def test_the_gradient_of_a_model_matches_finite_differences(policy, observation):
    maze = gym.make("Maze-v0", size=(3, 3), portals=1, observation=observation)
    model = perturb_weights(REINFORCE(policy, maze, gamma=0.9, seed=0))
    gradient = np.concatenate([part.ravel() for part in exact_gradient(model.get_env(), model).values()])
    centre, norm = model.policy.parameters_to_vector(), np.linalg.norm(gradient)

    def compute_value(step):
        model.policy.load_from_vector(centre + step * gradient / norm)
        return exact_values(maze, model)[0]

    assert (compute_value(0.01) - compute_value(-0.01)) / 0.02 == pytest.approx(norm, rel=0.01)


@pytest.mark.parametrize(
    ("env", "policy", "message"),
    [
        ("CartPole-v1", [0.5, 0.5], "transition table"),
        (gym.make("Taxi-v4", fickle_passenger=True), [1 / 6] * 6, "transition table"),
        ("CliffWalking-v1", [1, 0, 0, 0], "never ends"),
        (CORRIDOR, [0.5, 0.6], "sum to 1"),
        (CORRIDOR, [[0.5, 0.5]] * 2, "shape"),
        (CORRIDOR, [0, 1], "never ends"),
    ],
)
def test_inputs_without_an_exact_solution_are_rejected(env, policy, message):
    with pytest.raises((ValueError, TypeError), match=message):
        exact_values(env, policy)


@pytest.mark.parametrize(
    ("settings", "reference"), [({"learning_rate": 2**-12, "use_baseline": False}, -22.8), ({}, -11.9)]
)
def test_learning_curves_match_the_reference(settings, reference):
    runs = np.array([experiments.run_learning_trial(seed, 110, **settings)[89:].mean() for seed in range(30)])
    assert runs.mean() == pytest.approx(reference, abs=3.5 * runs.std() / 30**0.5)
    assert runs.std() / 30**0.5 < 1.5


def test_figures_writes_images_and_their_data(tmp_path, monkeypatch):
    monkeypatch.setattr(figures, "ESTIMATOR_EPISODES", 2000)
    monkeypatch.setattr(figures, "EPISODES", 100)
    main(["figures", "--runs", "1", "--out", str(tmp_path)])
    tables = {}
    for name in ("example_13_1", "figure_13_1", "figure_13_2", "estimators"):
        assert (tmp_path / f"{name}.png").read_bytes().startswith(b"\x89PNG")
        tables[name] = list(csv.DictReader((tmp_path / f"{name}.csv").read_text().splitlines()))
    assert len(tables["figure_13_1"]) == len(tables["figure_13_2"]) == figures.EPISODES
    assert [float(row["exact"]) for row in tables["example_13_1"]][::10] == pytest.approx(
        [-82.1, -44.2], abs=0.05
    )
    variance = {row["estimator"]: float(row["variance"]) for row in tables["estimators"]}
    assert (
        variance["all_actions"]
        < variance["reward_to_go with baseline"]
        < variance["reward_to_go"]
        < variance["trajectory"]
    )
