"""The race's cache, time budget and report, which need none of the packages of the `bench` extra."""

import runpy
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import gymnasium as gym
import pytest

from benchmarks import race, race_cache


def test_task_hash_depends_on_everything_that_changes_the_result():
    task = race.TASKS["CartPole-v1"]
    changes = [
        {},
        {"make_env": partial(gym.make, "Acrobot-v1")},
        {"make_env": partial(gym.make, "CartPole-v1", max_episode_steps=9)},
        {"make_env": race.TASKS["Tank"].make_env},
        {"make_env": race.TASKS["Heating"].make_env},
        {"n_eval_episodes": 1},
        {"policy_kwargs": {"net_arch": []}},
    ]
    assert len({race_cache.hash_task(replace(task, **change)) for change in changes}) == len(changes)
    assert race_cache.hash_task(replace(task, is_tuned=False)) == race_cache.hash_task(task)


def test_package_hash_depends_on_nested_files(tmp_path):
    package, path = SimpleNamespace(__file__=tmp_path / "__init__.py"), tmp_path / "update" / "step.py"
    path.parent.mkdir()
    path.write_text("RATE = 1")
    previous_hash = race_cache.hash_packages(package)
    path.write_text("RATE = 2")
    assert race_cache.hash_packages(package) != previous_hash


def test_source_change_repeats_our_runs_but_not_the_peers(tmp_path, monkeypatch):
    def get_new_files(source_hash):
        monkeypatch.setattr(race_cache, "hash_packages", lambda *packages: source_hash)
        previous_paths = set(tmp_path.iterdir())
        runpy.run_path(race.__file__)["race_task"]("CartPole-v1", [1], tmp_path, peer_only=False)
        return sorted(path.name.split("-")[2] for path in set(tmp_path.iterdir()) - previous_paths)

    def load_or_run_stub(directory, label, dependencies, run):
        return load_or_run(directory, label, dependencies, lambda: 1 if "speed" in label else {"seconds": 1})

    load_or_run = race_cache.load_or_run
    monkeypatch.setattr(race_cache, "load_or_run", load_or_run_stub)
    assert get_new_files("a") == ["measure_our_speed", "run_ours", "run_peer", "run_random_policy"]
    assert get_new_files("a") == []
    assert get_new_files("b") == ["measure_our_speed", "run_ours"]


@pytest.mark.parametrize("estimated_speed", [1000, 3000])
def test_our_runs_fit_the_time_budget(estimated_speed):
    runs = race.fit_to_budget(
        lambda steps: [{"seconds": steps / 900}, {"seconds": steps / 1100}], estimated_speed
    )
    assert 28 < (runs[0]["seconds"] + runs[1]["seconds"]) / 2 <= 30


def test_report_counts_tuned_and_untuned_tasks_separately(capsys):
    def get_results(name):
        return 100, *([{"return": value, "steps": 1, "seconds": 1}] for value in returns[name])

    returns = {"CartPole-v1": (200, 199), "Tank": (50, 90), "Heating": (200, 185), "Inventory": (50, 101)}
    race.report_race(returns, get_results)
    expected = ["| Tuned | 1 of 2 | 1 of 2 |", "| Untuned | 1 of 2 | 2 of 2 |"]
    assert capsys.readouterr().out.splitlines()[-2:] == expected
