"""Real torchrun processes, on loopback."""

import copy
import json
import os
import pickle
import re
import signal
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest
import torch.distributed as dist
from stable_baselines3.common.env_util import make_vec_env

from processes import PROGRAMS, TIMEOUT, make_torchrun_command, run_process, start_process, wait_until
from programs.ranks import SETTINGS
from sb3_reinforce import REINFORCE, DistributedREINFORCE
from sb3_reinforce.batch import EpisodeBatch
from sb3_reinforce.distributed import TorchRanks, choose_backend
from sb3_reinforce.runs.progress import read_rows
from toys import NoiseEnv, get_state

pytestmark = pytest.mark.xdist_group("torchrun")


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("ranks")
    run_process(make_torchrun_command(PROGRAMS / "ranks.py"), directory)
    return directory


@pytest.fixture
def ranks(directory):
    return [pickle.loads((directory / f"rank{rank}.pkl").read_bytes()) for rank in range(2)]


@pytest.mark.parametrize("name", SETTINGS)
def test_the_result_is_one_processs_on_the_same_episodes(ranks, name):
    first, second = (rank[name] for rank in ranks)
    assert first["state"] == second["state"]
    assert [batch.size() for batch in first["batches"]] != [batch.size() for batch in second["batches"]]

    model = REINFORCE(
        "MlpPolicy", make_vec_env(NoiseEnv, 4), n_steps=10, seed=0, **copy.deepcopy(SETTINGS[name])
    ).learn(0)
    for parts in zip(first["batches"], second["batches"], strict=True):
        model.rollout_buffer = EpisodeBatch()
        for column in ("observations", "actions", "rewards", "episode_lengths"):
            setattr(model.rollout_buffer, column, np.concatenate([getattr(part, column) for part in parts]))
        if model.group_size > 1:
            own, others = (part.episode_groups for part in parts)
            model.rollout_buffer.episode_groups = np.concatenate([own, own.max() + 1 + others])
        model.train()
    model.policy.features_extractor.sums /= 2  # the ranks keep the mean of their sums
    model.policy.features_extractor.bulk_sums.copy_(first["bulk_sums"])  # each rank takes its own medians
    assert first["state"] == pytest.approx(get_state(model), rel=1e-3, abs=2e-5)


@pytest.mark.parametrize(("name", "steps"), [("vector env", 256), ("restarts", 400)])
def test_ranks_play_their_own_episodes_and_keep_one_model(ranks, name, steps):
    (first_state, first_actions, first_steps), (state, actions, _) = (rank[name] for rank in ranks)
    assert (first_state, first_steps) == (state, steps)
    assert first_actions != actions


@pytest.mark.parametrize("name", ["defaults", "VecNormalize"])
def test_an_update_takes_five_exchanges(ranks, name):
    assert ranks[0]["exchanges"][name] == [5] * 5


def test_ranks_keep_one_model_where_the_gradients_exceed_a_message(ranks):
    assert ranks[0]["large network"] == ranks[1]["large network"]


def test_the_log_is_global_and_on_rank_0_only(ranks):
    first, second = (rank["baseline"] for rank in ranks)
    lengths = np.concatenate([rank["batches"][0].episode_lengths for rank in (first, second)])
    row = first["log"][0]
    assert (row["time/total_timesteps"], row["rollout/episodes_per_update"]) == (lengths.sum(), len(lengths))
    assert row["rollout/ep_len_mean"] == pytest.approx(lengths.mean())
    assert (second["log"], second["steps"]) == ([], first["steps"])


def test_vec_normalize_counts_every_sample_once(ranks):
    first, second = (rank["normalized"] for rank in ranks)
    np.testing.assert_equal(first["statistics"], second["statistics"])
    seen, statistics = np.concatenate([first["seen"], second["seen"]]), first["statistics"][0]
    # An env that ends is reset within the step, and a reset of all envs may follow it.
    assert statistics["count"] == pytest.approx(len(seen), abs=1e-3)
    assert statistics["mean"] == pytest.approx(seen.mean(0), abs=1e-5)
    assert statistics["var"] == pytest.approx(seen.var(0), abs=1e-5)
    assert first["progress"] == second["progress"]
    assert 300 <= first["progress"][0] < 380


def test_evaluation_and_checkpoints_run_on_rank_0_only(ranks, directory):
    assert min(ranks[0]["normalized"]["calls"]) > 20
    assert ranks[1]["normalized"]["calls"] == [0, 0]
    assert [path.name for path in directory.glob("checkpoints*")] == ["checkpoints0"]


def test_plain_reinforce_opens_the_model(ranks, directory):
    model = REINFORCE.load(directory / "model", make_vec_env(NoiseEnv))
    assert get_state(model) == ranks[1]["normalized"]["state"]
    assert model.learn(1).num_timesteps > 0


def test_ranks_that_were_seeded_alike_still_play_their_own_episodes(ranks):
    first, second = (rank["unseeded"] for rank in ranks)
    assert first["first"] != second["first"]
    assert first["state"] == second["state"]


def test_a_stop_or_an_error_on_one_rank_reaches_all(ranks):
    assert [rank["stopped"] for rank in ranks] == [2, 2]
    assert all("the simulator broke" in rank["error"] for rank in ranks)
    assert "Rank 1" in ranks[0]["error"]


def test_ranks_agree_again_after_an_error(ranks):
    assert ranks[0]["after an error"] == ranks[1]["after an error"]


@pytest.mark.parametrize(("n_gpus", "uses_nccl"), [(0, False), (1, False), (2, True)])
def test_two_ranks_on_one_gpu_do_not_use_nccl(n_gpus, uses_nccl, monkeypatch):
    monkeypatch.setattr("torch.distributed.is_nccl_available", lambda: True)
    assert ("nccl" in choose_backend(n_gpus, n_local_ranks=2)) == uses_nccl


def test_a_process_group_that_the_script_joined_without_a_backend(tmp_path):
    dist.init_process_group(
        init_method=(tmp_path / "store").as_uri(), rank=0, world_size=1, timeout=timedelta(hours=2)
    )
    try:
        joined = DistributedREINFORCE("MlpPolicy", NoiseEnv(), seed=0).learn(600)
    finally:
        dist.destroy_process_group()
    assert get_state(joined) == get_state(REINFORCE("MlpPolicy", NoiseEnv(), seed=0).learn(600))


def test_nothing_keeps_the_groups_threads_alive_to_abort_the_exit(ranks):
    assert [rank["group is freed"] for rank in ranks] == [True, True]


def test_without_torchrun_it_says_so():
    with pytest.raises(RuntimeError, match="torchrun"):
        DistributedREINFORCE("MlpPolicy", "CartPole-v1")


def test_the_command_line_resumes_after_a_worker_is_killed(tmp_path):
    command = make_torchrun_command(
        "--max-restarts=1", PROGRAMS / "eager_checkpoints.py", "train", "corridor", "--steps=100000"
    )
    progress = tmp_path / "runs/corridor/progress.csv"
    with start_process(command, tmp_path) as process:
        wait_until(lambda: len(read_rows(progress)) > 10, process)
        os.kill(int((tmp_path / "pid1").read_text()), signal.SIGKILL)
        output = process.communicate(timeout=TIMEOUT)[0]
    assert process.returncode == 0, output
    first, second = (int(step.replace(",", "")) for step in re.findall(r"from step ([\d,]+)", output))
    assert first == 0 < 5000 < second < 100_000
    assert output.count("Mean score") == 1
    assert json.loads(progress.with_name("result.json").read_bytes())["steps"] >= 100_000
    assert list(Path(tmp_path, "runs").iterdir()) == [progress.parent]


@pytest.mark.parametrize(
    ("local_rank", "selected", "expected"), [(None, 3, 3), (None, 0, 0), ("1", 3, 3), ("1", 0, 1)]
)
def test_a_gpu_that_the_script_selected_is_kept(local_rank, selected, expected, tmp_path, monkeypatch):
    devices = [selected]
    dist.init_process_group("gloo", (tmp_path / "store").as_uri(), rank=0, world_size=1)
    stubs = {"is_available": lambda: True, "device_count": lambda: 4, "current_device": lambda: devices[-1]}
    for name, function in {**stubs, "set_device": devices.append}.items():
        monkeypatch.setattr(f"torch.cuda.{name}", function)
    if local_rank:
        monkeypatch.setenv("LOCAL_RANK", local_rank)
    try:
        TorchRanks()
    finally:
        dist.destroy_process_group()
    assert devices[-1] == expected
