"""Saving and loading, and the files of every format. Never regenerate those: a new format gets new ones."""

import io
import json
import shutil
import zipfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from sb3_contrib.common.wrappers import ActionMasker
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.policies import ActorCriticPolicy

from sb3_reinforce import REINFORCE, load_run
from sb3_reinforce.cli import main
from sb3_reinforce.presets import PRESETS, Preset
from sb3_reinforce.runs.progress import read_rows
from sb3_reinforce.soap import SOAP
from toys import NoiseEnv, get_state, get_weights, run_updates

DATA = Path(__file__).parents[1] / "data"
MODELS = sorted(path.stem for path in DATA.glob("*.zip"))
RUNS = sorted(path.parent.name for path in DATA.glob("*/request.json"))


@pytest.mark.parametrize(
    "settings", [{}, {"estimator": "all_actions"}, {"policy_kwargs": {"optimizer_class": SOAP}}], ids=str
)
def test_a_loaded_model_trains_on_as_the_original_does(settings):
    model = REINFORCE(
        "MlpPolicy", NoiseEnv(), n_steps=20, baseline_learning_rate=lambda p: 0.02, seed=0, **settings
    )
    model.learn(300).save(file := io.BytesIO())
    loaded = REINFORCE.load(file)
    loaded.set_env(NoiseEnv())
    for each in (model, loaded):
        each.set_random_seed(1)
        each.learn(300, reset_num_timesteps=False)
    assert get_state(loaded) == get_state(model)
    assert loaded.num_timesteps == model.num_timesteps >= 600


def test_load_takes_new_settings_and_another_number_of_envs(tmp_path):
    REINFORCE("MlpPolicy", "CartPole-v1", seed=0).learn(1).save(tmp_path / "model")
    frozen = {"learning_rate": 0.0, "baseline_learning_rate": 0.0, "n_episodes": 5}
    model = REINFORCE.load(tmp_path / "model", make_vec_env("CartPole-v1", 3), **frozen)
    before = model.policy.action_net.weight.clone()
    assert len(model.learn(1).rollout_buffer.episode_lengths) == 5
    assert th.equal(model.policy.action_net.weight, before)


def test_a_failed_save_leaves_the_earlier_file(tmp_path):
    resource = pytest.importorskip("resource")
    model, path = REINFORCE("MlpPolicy", "CartPole-v1"), tmp_path / "new directory" / "model.zip"
    model.save(path)
    earlier, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(earlier) // 2, limits[1]))  # as on a full disk
    try:
        with pytest.raises(OSError, match=r"model\.zip"):
            model.save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_bytes() == earlier
    assert list(path.parent.iterdir()) == [path]


def assert_outputs_are_the_saved_ones(model, name):
    expected, policy = np.load(DATA / f"{name}.npz"), getattr(model, "policy", model)
    tensors = {
        key.partition(".")[2]: th.as_tensor(expected[key]) for key in expected if "observations" in key
    }
    inputs = [tensors.get("", tensors)]
    if "lstm" in name:
        inputs += [(th.zeros(policy.lstm_hidden_state_shape),) * 2, th.zeros(len(inputs[0]))]
    with th.no_grad():
        found, values = policy.get_distribution(*inputs), policy.predict_values(*inputs)
    actions = (found[0] if "lstm" in name else found).distribution
    probs = actions.probs if hasattr(actions, "probs") else th.cat([actions.mean, actions.stddev], 1)
    assert probs.numpy() == pytest.approx(expected["probs"], abs=1e-5)
    assert values.numpy() == pytest.approx(expected["values"], rel=1e-4, abs=1e-5)


def make_env(name):
    env = gym.make(str(np.load(DATA / f"{name}.npz")["env_id"]))
    if "dict" in name:
        half = gym.spaces.Box(-np.inf, np.inf, (2,))
        space = gym.spaces.Dict(cart=half, pole=half)
        return gym.wrappers.TransformObservation(env, lambda obs: {"cart": obs[:2], "pole": obs[2:]}, space)
    if "pointer" in name or "attention" in name:
        return gym.wrappers.ReshapeObservation(env, (2, 2))
    return ActionMasker(env, lambda _: [True, True]) if "maskable" in name else env


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("saved_again", [False, True])
def test_a_model_of_any_format_opens_whole_and_trains_on(name, saved_again):
    file = DATA / f"{name}.zip"
    if saved_again:
        REINFORCE.load(file).save(file := io.BytesIO())
    model = REINFORCE.load(file, make_env(name), device="cpu")
    assert_outputs_are_the_saved_ones(model, name)
    if "format_1" in name:
        assert None not in (
            model.learning_rate,
            model.baseline_learning_rate,
            model.n_steps,
            model.barrier_coef,
        )
        assert model.learner_state.value_baseline.timestep_baseline is None
    expected, state = np.load(DATA / f"{name}.npz"), model.learner_state
    assert [*state.value_baseline.returns.get(), *state.advantage_scaler.get()] == expected[
        "moments"
    ].tolist()
    if "variation" in expected:
        tracker = state.return_variation
        assert [tracker.varying_fraction, state.schedule_position, tracker.last_outcome] == [
            *expected["variation"]
        ]
    position = state.schedule_position.item()
    before, n_updates, optimizer = get_weights(model), model.n_updates, model.policy.optimizer
    for parameter, entry in optimizer.state.items():
        assert entry.get("exp_avg", entry.get("mean")).shape == parameter.shape
    value_steps = int(optimizer.state.get(model.policy.value_net.weight, {}).get("step", 0))
    model.learn(100_000, lambda *_: model.n_updates == n_updates, reset_num_timesteps=False)
    assert not np.array_equal(get_weights(model), before)
    assert state.schedule_position - position in (0, 1)  # it isn't taken for a warm start
    if "linear" not in name:
        assert optimizer.state[model.policy.action_net.weight]["step"] == n_updates + 1
    if "linear" not in name and model.baseline is None:
        assert optimizer.state[model.policy.value_net.weight]["step"] > value_steps >= n_updates - 1


@pytest.mark.parametrize("name", sorted(path.stem for path in DATA.glob("*.pth")))
def test_a_saved_policy_of_any_format_opens_with_sb3s_own_class(name):
    assert_outputs_are_the_saved_ones(ActorCriticPolicy.load(DATA / f"{name}.pth", "cpu"), name)


@pytest.mark.parametrize("name", RUNS)
def test_a_run_of_any_format_resumes_whatever_became_of_its_preset(name, tmp_path, monkeypatch):
    directory = shutil.copytree(DATA / name, tmp_path / "run")
    request, rows = (
        json.loads((directory / "request.json").read_bytes()),
        read_rows(directory / "progress.csv"),
    )
    monkeypatch.setattr("sb3_reinforce.runs.evaluation.EVAL_EPISODES", 1)
    monkeypatch.setattr("sb3_reinforce.runs.recording.MAX_GIF_FRAMES", 5)
    monkeypatch.setitem(PRESETS, request["task"], Preset("Pendulum-v1", n_envs=3))
    earlier, env = load_run(directory)
    assert env.observation_space == earlier.observation_space
    assert_outputs_are_the_saved_ones(earlier, name)
    for steps in (earlier.num_timesteps + 1000, earlier.num_timesteps + 3000):
        main(["train", request["task"], "--out", str(directory), "--resume", "--steps", str(steps)])
    model = REINFORCE.load(directory / "model.zip")
    assert model.num_timesteps >= steps
    assert (model.n_envs, model.observation_space) == (earlier.n_envs, earlier.observation_space)
    assert model.n_updates > earlier.n_updates
    # Later rows may have added columns.
    later = read_rows(directory / "progress.csv")[: len(rows)]
    assert [{key: row[key] for key in rows[0]} for row in later] == rows
    main(["enjoy", str(directory), "--episodes", "1"])


def test_a_run_of_format_1_keeps_the_meaning_that_its_words_had(tmp_path):
    directory = shutil.copytree(DATA / "format_1_run_id", tmp_path / "run")
    request = json.loads((directory / "request.json").read_bytes())
    request["changes"] |= {"env.is_slippery": "no", "seed": "3"}
    (directory / "request.json").write_text(json.dumps(request))
    main(["train", request["task"], "--out", str(directory), "--resume", "--seed", "3"])
    assert json.loads((directory / "result.json").read_bytes())["settings"]["env_kwargs"]["is_slippery"]


def test_set_parameters_takes_a_file_of_format_1():
    model = REINFORCE("MlpPolicy", "CartPole-v1", policy_kwargs={"net_arch": [8]}, seed=0).learn(1000)
    model.set_parameters(DATA / "format_1_ramps.zip")
    assert_outputs_are_the_saved_ones(model, "format_1_ramps")
    assert np.isfinite(get_weights(model.learn(1000))).all()


@pytest.mark.parametrize("format_versions", [(5, 7), (7, 5)], ids=str)
def test_set_parameters_adopts_the_network_of_an_attention_policy(format_versions):
    sizes = {"width": 8, "depth": 1, "heads": 2}
    model = REINFORCE("AttentionPolicy", make_env("format_5_attention"), policy_kwargs=sizes, seed=0)
    for name in (f"format_{version}_attention" for version in format_versions):
        model.set_parameters(DATA / f"{name}.zip")
        model.save(file := io.BytesIO())
        assert_outputs_are_the_saved_ones(REINFORCE.load(file), name)
        assert np.isfinite(get_weights(model.learn(100))).all()


def test_set_parameters_reads_one_version_of_a_file_that_is_replaced(tmp_path):
    first, second = (REINFORCE("MlpPolicy", NoiseEnv(), n_steps=20, seed=seed).learn(60) for seed in (0, 1))
    first.save(path := tmp_path / "model.zip")
    model = REINFORCE("MlpPolicy", NoiseEnv(), n_steps=20, seed=2)
    model.policy.register_load_state_dict_post_hook(lambda *_: second.save(path))
    model.set_parameters(path)
    assert get_state(model)[:-1] == get_state(first)[:-1]


def test_a_newer_format_is_refused():
    with zipfile.ZipFile(DATA / "format_1_cartpole.zip") as archive:
        assert json.loads(archive.read("data"))["format_version"] == 1
    with pytest.raises(ValueError, match="upgrade"):
        REINFORCE.load(DATA / "format_1_cartpole.zip", custom_objects={"format_version": 99})


@pytest.fixture(scope="module")
def trained():
    return REINFORCE("MlpPolicy", "CartPole-v1", seed=0).learn(20_000)


@pytest.mark.parametrize("steps_before", [0, 1000])
@pytest.mark.parametrize("how", ["set_parameters", "load_state_dict"])
def test_weights_from_another_model_keep_their_values(trained, how, steps_before):
    model, start = REINFORCE("MlpPolicy", "CartPole-v1", seed=1).learn(steps_before), th.zeros(1, 4)
    if how == "set_parameters":
        model.set_parameters(trained.get_parameters())
        assert get_state(model)[:-1] == get_state(trained)[:-1]
    else:
        model.policy.load_state_dict(trained.policy.state_dict())
    assert 60 < trained.policy.predict_values(start).item() < 110
    assert model.learn(1).policy.predict_values(start).item() == pytest.approx(
        trained.policy.predict_values(start).item(), abs=25
    )


def test_a_model_that_took_anothers_parameters_leaves_that_one_alone(trained):
    before, model = get_state(trained), REINFORCE("MlpPolicy", "CartPole-v1", seed=1)
    model.set_parameters(trained.get_parameters())
    model.learn(1)
    assert get_state(trained) == before


@pytest.mark.parametrize("policy", ["MlpPolicy", "MaskableMlpPolicy", "MlpLstmPolicy", "LinearPolicy"])
@pytest.mark.parametrize("estimator", ["reward_to_go", "all_actions"])
def test_the_policy_alone_saves_and_loads(policy, estimator, tmp_path):
    env = ActionMasker(NoiseEnv(), lambda _: [True] * 3)
    model = REINFORCE(policy, env, n_steps=8, estimator=estimator, seed=0).learn(30)
    model.policy.save(tmp_path / "policy")
    loaded = model.policy_class.load(tmp_path / "policy")
    th.testing.assert_close(loaded.state_dict(), model.policy.state_dict())


def test_a_seeded_model_meets_new_start_states_after_each_load():
    def iter_first_starts():
        REINFORCE("MlpPolicy", "CartPole-v1", seed=0).save(file := io.BytesIO())
        for _ in range(4):
            model = REINFORCE.load(file, gym.make("CartPole-v1"))
            yield run_updates(model).batches[0].observations[0].tolist()
            model.save(file := io.BytesIO())

    starts = list(iter_first_starts())
    assert len(set(map(tuple, starts))) == 4
    assert list(iter_first_starts()) == starts


@pytest.mark.parametrize("keep", [0, 0.5, "all but a byte"])
def test_a_damaged_file_is_named(keep, tmp_path):
    content = bytearray((DATA / "format_1_cartpole.zip").read_bytes())
    if isinstance(keep, str):
        content[-6000] ^= 1
    else:
        del content[int(keep * len(content)) :]
    (tmp_path / "broken.zip").write_bytes(content)
    with pytest.raises(ValueError, match=r"broken\.zip"):
        REINFORCE.load(tmp_path / "broken.zip")
