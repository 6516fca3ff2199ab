"""The Short Corridor, a maze, Pong and other Atari games as Gymnasium envs. Importing registers them."""

from typing import Any

import ale_py
import gymnasium as gym

from sb3_reinforce_envs.maze import MAX_STEP_LIMIT, get_default_step_limit

gym.register_envs(ale_py)


def _register_env(env_id: str, module: str, name: str, **spec: Any) -> None:
    """Register `env_id` with the classes ``{name}Env`` and ``{name}VectorEnv`` of `module`."""
    path = f"{__name__}.{module}:{name}"
    gym.register(env_id, entry_point=f"{path}Env", vector_entry_point=f"{path}VectorEnv", **spec)


_register_env("ShortCorridor-v0", "corridor", "ShortCorridor", max_episode_steps=1000)
_register_env("PongPixels-v0", "pong", "Pong")
_register_env("PongRally-v0", "pong", "Pong", kwargs={"rallies": True})
_register_env("AtariGame-v0", "atari", "Atari")
_register_env("AtariLife-v0", "atari", "Atari", kwargs={"lives": True})
_register_env("Maze-v0", "maze", "Maze")
for _side_length in (5, 10, 20):
    # A fixed size has a fixed limit, which can then be Gymnasium's own `max_episode_steps`.
    _register_env(
        f"Maze{_side_length}x{_side_length}-v0",
        "maze",
        "Maze",
        max_episode_steps=get_default_step_limit(_side_length * _side_length),
        kwargs={"size": (_side_length, _side_length), "step_limit": MAX_STEP_LIMIT},
    )
