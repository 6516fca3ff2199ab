"""The policy and the wrapper that an env id without a preset gets for its spaces."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

from sb3_reinforce import REINFORCE, from_preset, load_run
from sb3_reinforce.cli import main
from sb3_reinforce.runs.tasks import select_policy
from toys import NoiseEnv

ITEMS = spaces.Box(-1, 1, (3, 2))
UNSUPPORTED_SPACES = {
    "Graph": spaces.Graph(spaces.Box(0, 1), None),
    "Sequence": spaces.Sequence(spaces.Discrete(2)),
    "Text": spaces.Text(5),
}


@pytest.fixture
def register_env(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda create_env: monkeypatch.setitem(gym.registry, "Mine-v0", EnvSpec("Mine-v0", create_env))


@pytest.mark.parametrize(
    ("observation_space", "action_space", "expected"),
    [
        (ITEMS, spaces.Discrete(3), "MlpPolicy"),
        (spaces.Box(0, 255, (36, 36, 3), np.uint8), spaces.Discrete(3), "CnnPolicy"),
        (spaces.Dict(items=ITEMS), spaces.Discrete(3), "PointerPolicy"),
        (spaces.Dict(position=ITEMS), spaces.Discrete(3), "MultiInputPolicy"),
        (spaces.Dict(items=ITEMS), spaces.Discrete(4), "MultiInputPolicy"),
        (spaces.Dict(items=ITEMS), spaces.Box(-1, 1, (3,)), "MultiInputPolicy"),
        (spaces.Dict(items=spaces.Box(-1, 1, (3,))), spaces.Discrete(3), "MultiInputPolicy"),
        (spaces.Dict(items=spaces.Discrete(3)), spaces.Discrete(3), "MultiInputPolicy"),
    ],
)
def test_the_selected_policy_fits_the_spaces(observation_space, action_space, expected):
    assert select_policy(NoiseEnv(observation_space, action_space)) == expected


@pytest.mark.parametrize(("key", "expected"), [("items", "PointerPolicy"), ("position", "MultiInputPolicy")])
def test_a_dict_observation_trains_and_resumes(key, expected, register_env):
    register_env(lambda: NoiseEnv(spaces.Dict({key: ITEMS, "context": spaces.Discrete(2)})))
    for steps in ("20", "60"):
        main(["train", "Mine-v0", "--out=run", "--resume", "--steps", steps, "--set=n_steps=20"])
    model, _ = load_run("run")
    assert model.policy_class is REINFORCE.policy_aliases[expected]
    assert model.num_timesteps >= 60


@pytest.mark.parametrize("name", UNSUPPORTED_SPACES)
@pytest.mark.parametrize("position", ["observation", "dict_value", "action"])
@pytest.mark.parametrize(
    "options", [[], ["--seeds", "0", "1", "--set=policy=MlpPolicy"]], ids=["single", "seeds"]
)
def test_an_unsupported_space_is_rejected_before_anything_is_written(
    name, position, options, register_env, tmp_path
):
    space = UNSUPPORTED_SPACES[name]
    env_spaces = {
        "observation": (space, None),
        "dict_value": (spaces.Dict(a=space), None),
        "action": (None, space),
    }
    register_env(lambda: NoiseEnv(*env_spaces[position]))
    with pytest.raises(SystemExit, match=f"space {name}"):
        main(["train", "Mine-v0", *options])
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "actions",
    [
        spaces.Tuple([spaces.Discrete(2, start=5), spaces.Discrete(3)]),
        spaces.Tuple([spaces.Box(2, 3, (2, 2)), spaces.Box(-1, 0, (1,))]),
    ],
)
def test_tuple_observations_and_actions_are_flattened(actions, register_env):
    class NestedEnv(gym.Env):
        observation_space = spaces.Dict(a=spaces.Tuple([spaces.Discrete(3), spaces.Box(0, 1)]))
        action_space = actions

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            return {"a": (2, np.array([0.5], np.float32))}, {}

        def step(self, action):
            assert action in actions
            return self.reset()[0], 1.0, True, False, {}

    register_env(NestedEnv)
    assert from_preset("Mine-v0", seed=0).learn(1).rollout_buffer.observations[0].tolist() == [0, 0, 1, 0.5]
