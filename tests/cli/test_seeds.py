"""`train --seeds` and `compare`."""

import json
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from processes import COMMAND, TIMEOUT, start_process, wait_until
from sb3_reinforce import from_preset, load_run
from sb3_reinforce.cli import main
from sb3_reinforce.runs import plots
from sb3_reinforce.runs.progress import read_rows
from toys import get_weights

pytestmark = pytest.mark.xdist_group("seeds")


@pytest.fixture(scope="module")
def trained_runs(tmp_path_factory):
    directory = tmp_path_factory.mktemp("seeds") / "runs"
    main(["train", "corridor", "--seeds", "2", "10", "--steps=3000", f"--out={directory}", "--set=gamma=0.9"])
    return directory


@pytest.fixture(autouse=True)
def runs(trained_runs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Path(shutil.copytree(trained_runs, "a"))


def read_tree():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def read_table_cells(capsys):
    return [
        [cell.strip() for cell in line.split(" |")][:-1] for line in capsys.readouterr().out.splitlines()[2:]
    ]


def test_each_seed_equals_a_single_run_with_that_seed(runs):
    assert {path.name for path in runs.iterdir()} == {"seed-2", "seed-10", "curve.png"}
    for seed in (2, 10):
        single = from_preset("corridor", seed=seed, gamma=0.9).learn(3000)
        assert np.array_equal(get_weights(load_run(runs / f"seed-{seed}")[0]), get_weights(single))


def test_resuming_adds_seeds_with_the_same_settings_and_skips_finished_ones(runs):
    before = (runs / "seed-2/result.json").stat().st_mtime_ns
    main(["train", "corridor", "--seeds", "2", "3", "--out", "a", "--resume"])
    model, _ = load_run(runs / "seed-3")
    assert (model.gamma, model.seed, model.num_timesteps // 1000) == (0.9, 3, 3)
    assert (runs / "seed-2/result.json").stat().st_mtime_ns == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--seeds 4 --out a", "add --resume"),
        ("--seeds 4 --out a --resume --set gamma=1", "wasn't started with gamma=1"),
        ("--seeds 4 --out a/seed-2 --resume", "single run"),
        ("--out a --resume", "--seeds"),
        ("--seeds 4 --seed 1", "neither --seed"),
        ("--seeds -1", "seed"),
        ("--jobs 2", "--seeds"),
        ("--seeds 4 --resume", "no run of corridor"),
        ("--seeds 4 --set gamma=2", "gamma"),
        ("--seeds 4 --device nowhere", "nowhere"),
        ("--seeds 4 --out a --resume --device nowhere", "nowhere"),
        ("--seeds 4 -1 --out a --resume", "seed must be"),
        ("--seeds 4 --out a --resume --steps 6000", r"seed-2 and .*seed-4 differ .*steps is 3000 and 6000"),
        ("--seeds 2 --out a --resume --steps 6000", "steps is 6000 and 3000.*list every seed"),
        ("--seeds 4 --out a --resume --greedy", "greedy is False and True"),
        ("--seeds 2 10 4 --out a --resume --steps 600", "already trained for 3,.* more than --steps 600"),
    ],
)
def test_an_invalid_command_writes_nothing(arguments, message):
    before = read_tree()
    with pytest.raises(SystemExit, match=message):
        main(["train", "corridor", *arguments.split()])
    assert read_tree() == before


def test_a_signal_saves_the_running_seed_and_starts_no_other(tmp_path):
    command = [*COMMAND, "train", "corridor", "--seeds", "0", "1", "--jobs=1", "--steps=1e9", "--out=b"]
    with start_process(command, tmp_path) as process:
        wait_until(lambda: len(read_rows(Path("b/seed-0/progress.csv"))) > 3, process)
        process.send_signal(signal.SIGTERM)
        output = process.communicate(timeout=TIMEOUT)[0]
    assert process.returncode == 128 + signal.SIGTERM
    assert "--out b --seeds 0 1 --resume" in output
    assert load_run("b/seed-0")[0].num_timesteps > 1500
    assert [path.name for path in Path("b/seed-1").iterdir()] == ["request.json"]


def test_a_failed_seed_is_reported(runs):
    (runs / "seed-2/model.zip").write_bytes(b"")
    (runs / "seed-2/result.json").unlink()
    with pytest.raises(SystemExit, match=r"(?s)seed-2 exited.*model\.zip"):
        main(["train", "corridor", "--seeds", "2", "--out", "a", "--resume"])


def test_the_table_and_the_band_are_students_intervals(runs, capsys, monkeypatch):
    figures = []
    monkeypatch.setattr(plots, "save_figure", lambda figure, _: figures.append(figure))
    logs = {2: "0,0\n100,10\n", 10: "0,2\n50,4\n200,10\n"}
    for seed, rows in logs.items():
        (runs / f"seed-{seed}/progress.csv").write_text("time/total_timesteps,rollout/ep_rew_mean\n" + rows)
    main(["compare", "a", "a/seed-10"])
    scores = [json.loads((runs / f"seed-{seed}/result.json").read_bytes())["mean_reward"] for seed in logs]
    low, high = stats.ttest_1samp(scores, 0).confidence_interval()
    both, single = read_table_cells(capsys)
    assert both[3:6] == [
        f"{np.mean(scores):.4g}",
        f"{low:.4g} to {high:.4g}",
        "{:.4g}; {:.4g}".format(*scores),
    ]
    assert single[3:5] == [f"{scores[1]:.4g}", ""]
    (axes,) = figures[0].axes
    assert axes.lines[0].get_xydata()[[0, -1]].tolist() == [[0, 1], [100, 8]]
    assert axes.collections[0].get_paths()[0].vertices[:, 1].max() == pytest.approx(8 + 2 * 12.7062)


def test_an_unfinished_seed_is_excluded_and_a_name_is_not_parsed_as_markup(runs, capsys):
    (runs / "seed-2/result.json").unlink()
    runs.rename(name := "_a $x_$")
    main(["compare", name, "--out", "new/image.svg"])
    assert read_table_cells(capsys)[0][:2] == [f"| {name}", "1 of 2 finished"]
    assert name in Path("new/image.svg").read_text("utf-8")


def test_scores_with_timed_out_episodes_are_marked(runs, capsys):
    main(["compare", "a"])
    assert "*" not in capsys.readouterr().out
    for seed, score, truncated in ((2, -10, [3]), (10, -20, [])):
        path = runs / f"seed-{seed}/result.json"
        path.write_text(
            json.dumps(json.loads(path.read_bytes()) | {"mean_reward": score, "cut_episodes": truncated})
        )
    main(["compare", "a", "a/seed-10"])
    _, _, both, single, _, footnote = capsys.readouterr().out.splitlines()
    assert r"| -15\* |" in both
    assert r"| -10\*; -20 |" in both
    assert "*" not in single
    assert "timed out" in footnote


def test_runs_that_are_not_one_seed_group_are_rejected(runs):
    shutil.copytree(runs / "seed-2", runs / "copy")
    with pytest.raises(SystemExit, match="same seed"):
        main(["compare", "a"])
    shutil.rmtree(runs / "copy")
    main(["train", "corridor", "--steps", "1", "--out", "a/other"])
    with pytest.raises(SystemExit, match="more than their seed"):
        main(["compare", "a"])
    with pytest.raises(SystemExit, match="no run in nothing"):
        main(["compare", "nothing"])
