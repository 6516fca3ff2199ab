import json
import random
import signal
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from PIL import Image
from stable_baselines3.common.evaluation import evaluate_policy

from processes import COMMAND, PROGRAMS, TIMEOUT, run_process, start_process, wait_until
from sb3_reinforce import REINFORCE, from_preset, load_run
from sb3_reinforce.cli import main
from sb3_reinforce.presets import PRESETS
from sb3_reinforce.runs.progress import read_rows
from toys import BanditEnv, get_probabilities, get_weights, run_updates

RUN_FILES = {"model.zip", "progress.csv", "curve.png", "play.gif", "result.json", "request.json"}


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read_result(directory):
    return json.loads(Path(directory, "result.json").read_bytes())


def read_column(directory, key):
    return [float(row[key]) for row in read_rows(Path(directory, "progress.csv")) if row.get(key)]


def test_train_writes_the_run_and_enjoy_plays_it(capsys):
    main(
        [
            "train",
            "corridor",
            "--steps=2e4",
            "--seed=3",
            "--set",
            "gamma=1",
            "policy.net_arch=[8]",
            "n_envs=2",
        ]
    )
    result = read_result("runs/corridor")
    assert {path.name for path in Path("runs/corridor").iterdir()} == RUN_FILES
    assert f"20 fresh episodes: {result['mean_reward']:+.2f}" in capsys.readouterr().out
    assert 20_000 <= result["steps"] < 21_000
    assert -20 < result["mean_reward"] < -5 < 0 < result["std_reward"]
    assert (result["greedy"], result["settings"]["seed"], result["seconds"] > 0) == (False, 3, True)
    assert Image.open("runs/corridor/play.gif").n_frames >= 4

    expected = from_preset("corridor", seed=3, gamma=1, n_envs=2, policy_kwargs={"net_arch": [8]}).learn(
        20_000
    )
    model = REINFORCE.load("runs/corridor/model.zip")
    assert np.array_equal(get_weights(model), get_weights(expected))
    # The untrained policy scores −12 too, so only P(right) shows learning: from 0.5 towards 0.586.
    assert 0.53 < get_probabilities(model, gym.make("ShortCorridor-v0").reset()[0])[1] < 0.65
    main(["enjoy", "runs/corridor", "--greedy", "--episodes", "2"])
    assert "-1000.00 ± 0.00 (greedy" in capsys.readouterr().out


def test_pong_is_evaluated_on_whole_games(monkeypatch):
    monkeypatch.setattr("sb3_reinforce.runs.evaluation.EVAL_EPISODES", 2)
    main(["train", "pong", "--steps", "3000", "--out", "pong", "--set", "n_envs=2"])
    assert -21 <= read_result("pong")["mean_reward"] <= -15
    assert -21 <= read_column("pong", "rollout/game_score_mean")[-1] <= -15
    assert Image.open("pong/play.gif").size == (160, 210)
    assert -21 <= evaluate_policy(*load_run("pong"), 1, deterministic=False)[0] <= -15


@pytest.mark.parametrize("task", PRESETS)
def test_every_preset_trains(task):
    model = from_preset(task, seed=0)
    before = get_weights(model)
    run_updates(model, 3)
    assert np.isfinite(get_weights(model)).all()
    assert not np.array_equal(get_weights(model), before)


def test_a_missing_extra_reports_the_install_command(monkeypatch):
    for name in [name for name in sys.modules if name.startswith("gymnasium.envs.mujoco")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "mujoco", None)
    with pytest.raises(SystemExit, match=r'pip install "gymnasium\[mujoco\]"$'):
        main(["train", "Hopper-v5"])


@pytest.mark.parametrize("file_state", ["kept", "moved", "overwritten"])
def test_a_run_keeps_a_copy_of_its_maze_file(monkeypatch, capsys, file_state):
    np.save("1e3, 'my' maze=.npy", [[4, 2], [2, 1], [4, 0]])
    main(["train", "maze", "--steps", "20000", "--set", "env.maze_file=1e3, 'my' maze=.npy"])
    assert read_result("runs/maze")["greedy"]
    assert read_result("runs/maze")["mean_reward"] == pytest.approx(1 - 4 * 0.1 / 6)
    if file_state == "moved":
        Path("1e3, 'my' maze=.npy").unlink()
    elif file_state == "overwritten":
        np.save("1e3, 'my' maze=.npy", [[6, 2], [2, 2], [4, 0]])
    main(["train", "maze", "--steps", "21000", "--resume", "--set", "env.maze_file=1e3, 'my' maze=.npy"])
    monkeypatch.chdir("runs")
    Path("maze").rename("renamed")
    main(["enjoy", "renamed/model.zip"])
    assert capsys.readouterr().out.count("+0.93 ± 0.00 (greedy") == 3


def test_an_env_from_the_current_directory_that_does_not_render(tmp_path):
    Path("my_package.py").write_text("import gymnasium, toys\ngymnasium.register('Mine-v0', toys.NoiseEnv)\n")
    output = run_process(
        [Path(sys.executable).with_name("sb3-reinforce"), "train", "my_package:Mine-v0", "--steps", 500],
        tmp_path,
    )
    assert {path.name for path in Path("runs/my_package_Mine-v0").iterdir()} == RUN_FILES - {"play.gif"}
    assert "No GIF" in output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train coridor", "Did you mean 'corridor'"),
        ("train CartPole-v9", "Did you mean 'CartPole-v"),
        ("train no_such_module:Env-v0", "no_such_module"),
        ("train corridor --set learning_rte=1", "Did you mean 'learning_rate'"),
        ("train corridor --set env.observe=1", "Did you mean 'observe_state'"),
        ("train corridor --set evn.size=1", "env.NAME"),
        ("train corridor --set policy.activation_fn=relu", "torch.nn.ReLU"),
        ("train corridor --set gamma=0,99", "gamma must be a number"),
        ("train corridor --seed -1", "seed"),
        ("train corridor --seed 5 --set seed=3", "conflict"),
        ("train corridor --set n_steps=1.000", "not an unambiguous integer"),
        ("train FrozenLake-v1 --set env.is_slippery=nope", "is_slippery must be True or False"),
        ("train corridor --set policy.ortho_init=nope", "ortho_init must be True or False"),
        ("train corridor --set policy=CnnPolicy --out nested/directory", "^[^\n]*policy=CnnPolicy[^\n]*$"),
        ("train corridor --set policy.net_arch=64", "net_arch must be a list"),
        ("train corridor --device gpu", "--device gpu"),
        ("train maze --set env.maze_file=none.npy", "does not exist"),
        ("train corridor --resume", "no run"),
        ("enjoy nowhere", "no run"),
    ],
)
def test_an_invalid_command_is_reported_and_writes_nothing(arguments, message):
    with pytest.raises(SystemExit, match=message):
        main(arguments.split())
    assert list(Path().iterdir()) == []


def test_an_earlier_run_is_never_overwritten():
    train = ["train", "corridor", "--steps", "1000"]
    main(train)
    saved_files = {path: path.read_bytes() for path in Path("runs/corridor").iterdir()}
    with pytest.raises(SystemExit, match="--resume"):
        main([*train, "--out", "runs/corridor"])
    with pytest.raises(SystemExit, match="only --steps"):
        main([*train, "--resume", "--set", "gamma=0.5"])
    main(train)
    main(["train", "corridor", "--steps", "5000", "--resume"])
    assert read_result("runs/corridor-2")["steps"] >= 5000
    assert {path: path.read_bytes() for path in saved_files} == saved_files


def test_signals_at_random_times_lose_no_saved_progress(tmp_path):
    train = [
        sys.executable,
        PROGRAMS / "eager_checkpoints.py",
        "train",
        "Pendulum-v1",
        "--out",
        "run",
        "--resume",
    ]
    rng, steps, total_steps = random.Random(0), 0, 5_000_000
    for number in (signal.SIGINT, signal.SIGKILL, signal.SIGTERM, signal.SIGKILL):
        with start_process([*train, "--steps", total_steps], tmp_path) as process:
            wait_until(
                lambda start=steps: max([0, *read_column("run", "time/total_timesteps")]) > start + 3000,
                process,
            )
            time.sleep(rng.uniform(0, 0.2))
            process.send_signal(number)
            output = process.communicate(timeout=TIMEOUT)[0]
        model = REINFORCE.load("run/model.zip")
        assert f"from step {steps:,}" in output
        assert model.num_timesteps > steps
        steps = model.num_timesteps
        if number != signal.SIGKILL:
            assert (process.returncode, "Traceback" in output) == (128 + number, False)
            assert f"Saved at step {steps:,}" in output

    rates = read_column("run", "train/learning_rate")
    assert rates == sorted(set(rates), reverse=True)
    assert model.policy.features_extractor.sums[0, 0] == model._episode_num * 200
    run_process([*COMMAND, *train[2:], "--steps", steps + 1000], tmp_path)
    model = REINFORCE.load("run/model.zip")
    assert model.policy.optimizer.state[model.policy.action_net.weight]["step"] == model.n_updates
    logged = read_column("run", "train/n_updates")
    assert logged == sorted(set(logged))
    assert len(logged) >= model.n_updates - 2  # a kill can lose the log's row for the last saved update
    assert read_column("run", "time/total_timesteps") == sorted(read_column("run", "time/total_timesteps"))
    assert {path.name for path in Path("run").iterdir()} == RUN_FILES


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("progress.csv", "time/total_timesteps;a\n10;1\n"),
        ("request.json", "{"),
        ("model.zip", ""),
        ("model.zip", "PK"),
    ],
)
def test_a_corrupt_run_file_is_reported_and_left_unchanged(name, text):
    main(["train", "corridor", "--steps", "10"])
    Path("runs/corridor", name).write_text(text)
    with pytest.raises(SystemExit, match=name):
        main(["train", "corridor", "--resume"])
    assert Path("runs/corridor", name).read_text() == text


def test_a_rejected_batch_ends_the_run_with_its_message_and_the_model_saved():
    with pytest.raises(SystemExit, match="TimeLimit"):
        main(["train", "MountainCar-v0", "--set", "episode_limit=100"])
    assert REINFORCE.load("runs/MountainCar-v0/model.zip").num_timesteps == 0


def test_a_running_or_suspended_process_keeps_its_directory_locked(tmp_path):
    train = ["train", "corridor", "--out", "run", "--resume", "--steps"]
    with start_process([*COMMAND, *train, "1e9"], tmp_path) as process:
        wait_until(Path("run/request.json").exists, process)
        for number in (signal.SIGCONT, signal.SIGSTOP):
            process.send_signal(number)
            with pytest.raises(SystemExit, match="Another process is training in run"):
                main([*train, "1000"])
        process.kill()
        process.wait()
    main([*train, "1000"])
    assert {path.name for path in Path("run").iterdir()} == RUN_FILES


class SigtermEnv(BanditEnv):
    """Sends its process a SIGTERM in the middle of the second batch."""

    def step(self, action):
        if self.steps == 14:
            signal.raise_signal(signal.SIGTERM)
        return super().step(action)


def test_the_steps_of_a_discarded_batch_do_not_count(monkeypatch):
    monkeypatch.setitem(
        gym.registry, "Mine-v0", gym.envs.registration.EnvSpec("Mine-v0", lambda: SigtermEnv([10]))
    )
    train = ["train", "Mine-v0", "--out", "run", "--resume", "--steps", "40", "--set", "n_steps=10"]
    for count in (1, 2, 3):
        with pytest.raises(SystemExit, match="143"):
            main(train)
        model = REINFORCE.load("run/model.zip")
        assert (model.n_updates, model.num_timesteps) == (count, 10 * count)


@pytest.mark.parametrize(("text", "directory"), [("tb", "tb"), ("~/tb", "home/tb"), ("None", None)])
def test_a_run_resumes_with_the_same_tensorboard_log(text, directory, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for steps in ("1000", "3000"):
        main(
            ["train", "corridor", "--out=run", "--resume", "--steps", steps, f"--set=tensorboard_log={text}"]
        )
    assert {path.parent for path in Path().rglob("events.*")} == ({Path(directory)} if directory else set())


def test_a_seed_given_by_set_is_the_runs_seed():
    main(["train", "corridor", "--steps", "10", "--set", "seed=3"])
    assert json.loads(Path("runs/corridor/request.json").read_bytes())["seed"] == 3
    assert read_result("runs/corridor")["settings"]["seed"] == 3


def test_a_failed_write_names_its_file():
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))  # as on a full disk
    try:
        with pytest.raises(SystemExit, match=r"model\.zip"):
            main(["train", "corridor", "--steps", "10"])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_blackjack_trains_and_loads():
    main(["train", "Blackjack-v1", "--steps", "15000", "--out", "run", "--set", "policy=LinearPolicy"])
    model, env = load_run("run")
    env.seed(0)
    assert evaluate_policy(model, env, 2000)[0] > -0.15  # −0.39 at random, and −0.04 at best


def test_a_policy_class_from_the_current_directory():
    Path("my_policies.py").write_text("import sb3_reinforce\nclass Mine(sb3_reinforce.LinearPolicy): ...")
    for steps in ("1", "1000"):
        main(
            ["train", "corridor", "--out=run", "--resume", "--steps", steps, "--set=policy=my_policies.Mine"]
        )
    assert read_result("run")["settings"]["policy"] == "my_policies.Mine"
    for path, message in (("my_policies.Yours", "path of a class"), ("os.getcwd", "policy must be")):
        with pytest.raises(SystemExit, match=message):
            main(["train", "corridor", "--set", f"policy={path}"])


@pytest.mark.parametrize("command", [[], ["train"]])
def test_the_version_is_in_the_changelog(command, capsys):
    with pytest.raises(SystemExit, match=r"^0$"):
        main([*command, "--version"])
    assert f"## {capsys.readouterr().out.split()[1]}\n" in (
        Path(__file__).parents[2] / "CHANGELOG.md"
    ).read_text("utf-8")
