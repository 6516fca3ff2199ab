"""Migration of a ``request.json`` from earlier formats."""

from typing import Any

from sb3_reinforce.runs.parsing import KEYWORDS, format_value, parse_value
from sb3_reinforce.vec_env.batched import find_spec

RENAMED_KEYS = {"changes": "overrides", "goal": "target_score"}
RENAMED_WRAPPERS = {
    f"sb3_reinforce.{package}.{old}": f"sb3_reinforce.runs.{new}"
    for package in ("experiments",)
    for old, new in (
        ("tuples.WithoutTuples", "tuples.FlattenTuples"),
        ("atari.GreyFrames", "atari.GrayscaleFrameStack"),
    )
}

# Format 1 stores only the preset's name, so these are the envs that the presets had then.
_PONG = {"id": "PongRally-v0", "eval_id": "PongPixels-v0", "n_envs": 8}
FORMAT_1_ENVS: dict[str, dict[str, Any]] = {
    "pong": _PONG | {"kwargs": {"repeat_action_probability": "0.0"}},
    "pong-sticky": _PONG | {"kwargs": {"repeat_action_probability": "0.25"}},
    "corridor": {"id": "ShortCorridor-v0", "n_envs": 8},
    "corridor-book": {"id": "ShortCorridor-v0"},
    "maze": {"id": "Maze-v0", "n_envs": 4},
    "LunarLander-v3": {"n_envs": 2},
    "FrozenLake-v1": {"n_envs": 4},
    **{
        env_id: {"n_envs": n_envs, "wrapper": "sb3_contrib.common.wrappers.time_feature.TimeFeatureWrapper"}
        for n_envs, env_ids in {
            2: ("Hopper-v5", "Walker2d-v5", "HalfCheetah-v5", "Swimmer-v5", "Acrobot-v1"),
            4: ("InvertedDoublePendulum-v5", "CartPole-v1"),
            8: ("Pendulum-v1",),
            16: ("Reacher-v5",),
        }.items()
        for env_id in env_ids
    },
}
# Format 1 parsed these as strings.
KEYWORDS_SINCE_FORMAT_2 = KEYWORDS.keys() - {"true", "false", "none", "null"}


def migrate_config(data: dict[str, Any]) -> dict[str, Any]:
    """Return the fields of `RunConfig` for the `data` of a ``request.json`` in any format."""
    fields = {RENAMED_KEYS.get(key, key): value for key, value in data.items() if key != "format"}
    if "format" not in data:
        return _migrate_format_1(fields)
    wrapper = fields["env"]["wrapper"]
    return fields | {"env": fields["env"] | {"wrapper": RENAMED_WRAPPERS.get(wrapper, wrapper)}}


def _migrate_format_1(fields: dict[str, Any]) -> dict[str, Any]:
    task, overrides = fields["task"], dict(fields["overrides"])
    key = task if task in FORMAT_1_ENVS else find_spec(task).id
    env: dict[str, Any] = {
        "id": key if key in FORMAT_1_ENVS else task,
        "eval_id": None,
        "n_envs": 1,
        "wrapper": None,
    }
    env |= FORMAT_1_ENVS.get(key, {})
    env["kwargs"] = env.get("kwargs", {}) | {
        name.removeprefix("env."): format_value(name, text)
        if text.lower() in KEYWORDS_SINCE_FORMAT_2
        else text
        for name, text in overrides.items()
        if name.startswith("env.")
    }
    env["n_envs"] = int(parse_value("", overrides.get("n_envs", str(env["n_envs"]))))
    # `--set seed=` took precedence over `--seed`.
    seed = parse_value("", overrides.pop("seed", "none"))
    return fields | {"seed": fields["seed"] if seed is None else seed, "overrides": overrides, "env": env}
