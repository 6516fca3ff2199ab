"""Games on the Arcade Learning Environment (ALE), each on its own thread, which runs without the GIL."""

import os
from collections.abc import Callable
from typing import Any, ClassVar
from weakref import WeakSet

import ale_py
import gymnasium as gym
import numpy as np
from ale_py import roms

from sb3_reinforce_envs.vector import PartialStepVectorEnv, VectorSeed, VectorStep, get_row_seeds

PADDLE_STRENGTH = np.ones(1, np.float32)
KEEP_SEED = -1
DEFAULT_MAX_FRAMES = 108_000
# Sticky actions drop a FIRE of n frames with probability 0.25ⁿ: 1 in 65,536 for two steps of 4 frames.
SERVE_STEPS = 2
FIXED_SETTINGS = {
    "num_envs": 1,  # one interface can only step all of its envs together
    "batch_size": 0,
    "num_threads": 1,
    "thread_affinity_offset": -1,
    "autoreset_mode": "NextStep",
    "frame_skip": 4,
    "noop_max": 30,
    "grayscale": True,
    "stack_num": 1,  # ALE pads a new game's stack with zeros, and these envs with its first frame
    # With these two enabled, the emulator would not report a game's true score.
    "episodic_life": False,
    "reward_clipping": False,
    "life_loss_info": False,
}

# Takes every row's observation and some row indices, and returns an array with those rows' next actions.
ActAhead = Callable[[np.ndarray, np.ndarray], np.ndarray]


class _Emulator(ale_py.ALEVectorInterface):
    """:ivar is_busy: A request is unanswered, so that only a new emulator can start a game"""

    instances: ClassVar[WeakSet["_Emulator"]] = WeakSet()
    inherited: ClassVar[list["_Emulator"]] = []
    is_busy = False

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self.instances.add(self)

    @classmethod
    def detach_instances(cls) -> None:
        """Keep a forked process, which lacks their threads, from stepping or destroying the emulators."""
        for emulator in cls.instances:
            emulator.is_busy = True
            cls.inherited.append(emulator)


if hasattr(os, "register_at_fork"):  # not on Windows
    os.register_at_fork(after_in_child=_Emulator.detach_instances)


class EmulatedEnv(gym.Env):
    """
    A game whose step is split into `start_step` and `finish_step`, so that other work can run in between.

    :param game: ALE's ROM id, such as ``"ms_pacman"``
    :param continues_across_resets: End an episode wherever `_is_episode_boundary` is true. The game continues
        across resets, unless the reset has a seed or comes in the middle of an episode
    :param repeat_action_probability: The probability, for each frame, that the previous action is repeated
    :param render_mode: None or ``"rgb_array"``
    :param settings: Further arguments of ``ALEVectorInterface``. With ``use_fire_reset``, FIRE also replaces
        the first `SERVE_STEPS` actions of every life, if the game has that action
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 15}  # noqa: RUF012
    logged_info = {"game_score": 20}  # noqa: RUF012

    def __init__(
        self,
        game: str,
        continues_across_resets: bool,
        repeat_action_probability: float,
        render_mode: str | None,
        **settings: Any,
    ) -> None:
        if not 0 <= (probability := float(repeat_action_probability)) <= 1:
            raise ValueError(f"repeat_action_probability must be in [0, 1], not {probability}")
        rom_path = roms.get_rom_path(game) if game in roms.get_all_rom_ids() else None
        # ALE also ships two-player ROMs, and exits the process when it loads one.
        if rom_path is None or not ale_py.ALEInterface.isSupportedROM(rom_path):
            raise ValueError(
                f"game must be one of ALE's single-player games, such as 'ms_pacman', not {game!r}"
            )
        self.continues_across_resets, self.render_mode = bool(continues_across_resets), render_mode
        self._settings = dict(
            FIXED_SETTINGS | settings, rom_path=rom_path, repeat_action_probability=probability
        )
        self._start_emulator()
        action_set = self._emulator.get_action_set()
        self._action_count = len(action_set)
        self.action_space = gym.spaces.Discrete(self._action_count)
        serves = settings["use_fire_reset"] and ale_py.Action.FIRE in action_set
        self._serve_actions = [action_set.index(ale_py.Action.FIRE)] * SERVE_STEPS if serves else []

    def _start_emulator(self) -> None:
        self._emulator = _Emulator(**self._settings)
        self._is_at_boundary, self._frame_number = False, -1

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        """
        Start a new game, or the next episode of the current game.

        :param seed: Seeds the emulator, and always starts a new game
        :param options: Ignored
        :return: The observation, and an info with the ``episode_frame_number``
        """
        super().reset(seed=seed)
        if self._emulator.is_busy:
            # After an interrupt it is unknown whether the emulator still holds a result.
            self._start_emulator()
        if seed is not None or not self._is_at_boundary:
            # Seeding reloads the ROM, which is slow, so later games continue the emulator's RNG stream.
            needs_seed = seed is not None or self._frame_number < 0
            emulator_seed = self.np_random.integers(2**31) if needs_seed else KEEP_SEED
            self._emulator.is_busy = True
            screens, emulator_info = self._emulator.reset(np.array([0]), np.array([emulator_seed]))
            self._push_screen(screens[0, 0])
            self.frames[:] = self.frames[-1]
            self._frame_number = emulator_info["episode_frame_number"].item()
            self._lives, self._forced_actions = emulator_info["lives"].item(), self._serve_actions.copy()
            self._score, self._is_at_boundary, self._emulator.is_busy = 0.0, False, False
        return self.frames.copy(), {"episode_frame_number": self._frame_number}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        """
        Emulate one step of 4 frames.

        :param action: An element of ``action_space``
        :return: The result of `finish_step`
        """
        self.start_step(action)
        return self.finish_step()

    def start_step(self, action: Any) -> None:
        """
        Send an action to the emulator, without waiting for the result.

        :param action: An element of ``action_space``
        """
        if not 0 <= action < self._action_count:
            raise ValueError(f"action must be in {self.action_space}, not {action!r}")
        self._emulator.is_busy = True
        self._emulator.send(
            np.array([self._forced_actions.pop() if self._forced_actions else action]), PADDLE_STRENGTH
        )

    def finish_step(self) -> tuple[np.ndarray, float, bool, bool, dict]:
        """
        Wait for the step that `start_step` began.

        :return: The observation, reward, terminated flag, truncated flag and info
        """
        screens, rewards, terminations, truncations, emulator_info = self._emulator.recv()
        reward, is_game_over, truncated = float(rewards.item()), terminations.item(), truncations.item()
        self._push_screen(screens[0, 0])
        self._frame_number = emulator_info["episode_frame_number"].item()
        previous_lives, self._lives = self._lives, emulator_info["lives"].item()
        if has_lost_life := 0 < self._lives < previous_lives:
            self._forced_actions = self._serve_actions.copy()
        self._score += reward
        info: dict[str, float] = {"episode_frame_number": self._frame_number}
        if is_last_step := is_game_over or truncated:
            info["game_score"] = self._score
        self._is_at_boundary = (
            self.continues_across_resets
            and not is_last_step
            and self._is_episode_boundary(reward, has_lost_life)
        )
        self._emulator.is_busy = False
        return self.frames.copy(), reward, is_game_over or self._is_at_boundary, truncated, info

    def _push_screen(self, screen: np.ndarray) -> None:
        """Update the frame stack `_frames`, which by default holds only the latest `screen`."""
        self.frames = screen[None]

    def _is_episode_boundary(self, reward: float, has_lost_life: bool) -> bool:
        """Return whether the latest step ends an episode within the game. By default a lost life does."""
        return has_lost_life


class EmulatedVectorEnv(PartialStepVectorEnv):
    """
    The vector form of `env_class`, whose emulators run in parallel on all cores.

    :param num_envs: The number of rows
    :param max_episode_steps: The time limit of an episode, or None
    :param env_kwargs: The arguments of `env_class`
    """

    env_class: ClassVar[Callable[..., EmulatedEnv]]
    logged_info = EmulatedEnv.logged_info

    def __init__(self, num_envs: int = 1, max_episode_steps: int | None = None, **env_kwargs: Any) -> None:
        self.envs = [type(self).env_class(**env_kwargs) for _ in range(num_envs)]
        super().__init__(self.envs[0], num_envs)
        self._step_limit = max_episode_steps
        self._started_rows: list[int] = []

    def reset(self, *, seed: VectorSeed = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        """
        Reset every row.

        :param seed: The first of consecutive seeds, or a list with a seed or None for each row
        :param options: Ignored
        :return: The observations and empty infos. The rows' infos are in ``reset_infos``
        """
        seeds, self._started_rows = get_row_seeds(seed, self.num_envs), []
        results = [env.reset(seed=row_seed) for env, row_seed in zip(self.envs, seeds, strict=True)]
        frames, self.reset_infos[:] = zip(*results, strict=True)
        self.frames, self._steps = np.stack(frames), [0] * self.num_envs
        return self.frames.copy(), {}

    def step(
        self, actions: np.ndarray, active_mask: np.ndarray | None = None, act_ahead: ActAhead | None = None
    ) -> VectorStep:
        """
        Step the active rows, and reset those whose episode ends.

        :param actions: An action for every row
        :param active_mask: True for each row that steps. None steps all rows
        :param act_ahead: Called once half of the rows have finished, for the next actions of those whose
            episode continues. They start their next step at once, which keeps the cores busy. The next call
            must have the same actions for them
        :return: The observations, rewards, terminated flags and truncated flags, and the infos of the rows
            that ended. ``step_infos`` has those of all rows
        """
        if self._started_rows and act_ahead is None:
            raise gym.error.ResetNeeded("Training stopped in the middle of a step of these envs: call reset")
        active_rows = range(self.num_envs) if active_mask is None else active_mask.nonzero()[0].tolist()
        unstarted_rows = [row for row in active_rows if row not in self._started_rows]
        for row in unstarted_rows:
            self.envs[row].start_step(actions[row])
        rows, self._started_rows = self._started_rows + unstarted_rows, []
        rewards = np.zeros(self.num_envs)
        terminated, truncated = np.zeros((2, self.num_envs), bool)
        infos: dict[str, Any] = {}
        self.step_infos = [{} for _ in range(self.num_envs)]
        continuing_rows: list[int] = []
        for finished_count, row in enumerate(rows):
            if act_ahead and continuing_rows and finished_count == len(rows) // 2:
                self._start_next_steps(continuing_rows.copy(), act_ahead)
            frames, rewards[row], terminated[row], is_truncated, info = self.envs[row].finish_step()
            self.step_infos[row] = info
            self._steps[row] += 1
            truncated[row] = is_truncated or self._steps[row] == self._step_limit
            if terminated[row] or truncated[row]:
                infos = self._add_info(infos, {"final_obs": frames, "final_info": info}, row)
                frames, self.reset_infos[row] = self.envs[row].reset()
                self._steps[row] = 0
            else:
                continuing_rows.append(row)
            self.frames[row] = frames
        return self.frames.copy(), rewards, terminated, truncated, infos

    def _start_next_steps(self, rows: list[int], act_ahead: ActAhead) -> None:
        actions, self._started_rows = act_ahead(self.frames, np.array(rows)), rows
        for row in rows:
            self.envs[row].start_step(actions[row])

    def render(self) -> Any:
        """
        Render every row.

        :return: A tuple of RGB images, or None without a ``render_mode``
        """
        return tuple(env.render() for env in self.envs) if self.render_mode else None
