"""`GymnasiumVecEnv`: any Gymnasium vector env as an SB3 VecEnv."""

from typing import Any, NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from stable_baselines3.common.vec_env import VecEnv

from sb3_reinforce.arrays import get_device, select_rows, take_rows, to_numpy
from sb3_reinforce.masks import MASK_ATTRIBUTE, MASK_KEY, get_option_counts, has_observation_masks
from sb3_reinforce.vec_env import contract
from sb3_reinforce.vec_env.forwarding import ForwardingAdapter
from sb3_reinforce.vec_env.row_infos import RowInfos


class PlayMode(NamedTuple):
    """
    How the episodes from one reset to the next are played. The defaults are what SB3 expects.

    :param keeps_tensors: Return tensors as the env does, and not as arrays
    :param is_round: Each row plays one episode, whose end is reported at once
    :param group_size: So many consecutive rows get the same instance
    """

    keeps_tensors: bool = False
    is_round: bool = False
    group_size: int = 1


def adapt_vector_env(env: Any) -> Any:
    """Return a `GymnasiumVecEnv` for a Gymnasium vector env, and any other `env` as it is."""
    is_vector_env = not isinstance(env, VecEnv) and hasattr(env, "single_action_space")
    return GymnasiumVecEnv(env) if is_vector_env else env


class GymnasiumVecEnv(ForwardingAdapter):
    """
    A Gymnasium vector env, on arrays or tensors and with any autoreset mode or none, as an SB3 VecEnv.

    SB3 expects an episode's last step to return the next one's first observation. Where the env can't do
    that, the row waits: it keeps its last observation with a reward of 0, and is done once it has been reset.
    That takes one step under next-step autoreset, and else lasts until every row has ended.

    :param vector_env: The vector env, which is reset once to find out its array type and its masks
    :ivar device: The device of the env's tensors, or None if it has arrays
    :ivar autoreset_mode: How a finished row restarts, or None if only a reset of all rows restarts it
    :ivar next_play_mode: The `PlayMode` from the next reset on. It applies once, as a seed does
    :ivar waiting_mask: The rows whose episode has ended but isn't yet reported as done, or None for none
    """

    waiting_mask: np.ndarray | None
    _final_infos: dict[int, dict[str, Any]]
    _observations: Any

    def __init__(self, vector_env: Any) -> None:
        super().__init__(vector_env)
        # Gymnasium's classes write their mode into a `metadata` that other vector envs share, and ALE's
        # writes it into the base class's.
        declared = {} if self.metadata is VectorEnv.metadata else self.metadata
        mode = getattr(self.unwrapped_vector_env, "autoreset_mode", declared.get("autoreset_mode"))
        self.autoreset_mode = None if mode is None else AutoresetMode(mode)
        self.device = get_device(self._check_observations(vector_env.reset()[0]))
        if self.autoreset_mode is AutoresetMode.DISABLED:
            options = contract.TrackedOptions(reset_mask=self._to_env(np.ones(self.num_envs, bool)))
            vector_env.reset(options=options)
            self.autoreset_mode = self.autoreset_mode if options.read_keys or self.has_sub_envs else None
        is_discrete = not isinstance(self.action_space, spaces.Box)
        self._has_mask_attribute = is_discrete and self.has_attr(MASK_ATTRIBUTE)
        self._has_mask_key = has_observation_masks(self.observation_space, self.action_space)
        self.next_play_mode = PlayMode()
        self.reset()

    @property
    def has_next_step_autoreset(self) -> bool:
        """Whether a finished row waits for exactly one step."""
        return self.autoreset_mode is AutoresetMode.NEXT_STEP

    def reset(self) -> Any:
        """
        Reset every row, with the pending seeds and options.

        :return: The observations
        """
        self._play_mode, self.next_play_mode = self.next_play_mode, PlayMode()
        (seeds, options), group_size = self._start_episodes(), self._play_mode.group_size
        # Sub-envs share an instance by sharing a seed.
        if asks_for_groups := group_size > 1 and not self.has_sub_envs:
            options = contract.TrackedOptions(options, group_size=group_size)
        seed = seeds if self.has_sub_envs and seeds[0] is not None else seeds[0]
        observations, info = self.vector_env.reset(seed=seed, options=options or None)
        observations, self.waiting_mask = self._check_observations(observations), None
        if asks_for_groups:
            contract.check_groups(observations, group_size, "group_size" in options.read_keys)  # type: ignore[attr-defined]
        self.reset_infos, self._final_infos = RowInfos(info, self.num_envs, None), {}  # type: ignore[assignment]
        return self._store_observations(observations, None, None)

    def step_active(self, actions: Any, active_mask: np.ndarray | None) -> Any:
        """
        Step all rows, and ignore the inactive ones. Those can't be active again before the next reset.

        :param actions: An action for every row. An ignored row gets a valid one in its place
        :param active_mask: True for each row whose episode goes on. None stands for all rows
        :return: The observations, rewards, done flags and infos
        """
        waiting_mask = self.waiting_mask
        live_mask = (
            active_mask if waiting_mask is None else ~waiting_mask & (active_mask is None or active_mask)
        )
        observations, *results, info = self.vector_env.step(self._prepare_actions(actions, live_mask))
        observations = self._check_observations(observations)
        rewards, terminated, truncated = self._read_results(results)
        all_ends, infos = terminated | truncated, RowInfos(info, self.num_envs, live_mask)
        ends = all_ends if live_mask is None else all_ends & live_mask
        rewards = rewards if live_mask is None else np.where(live_mask, rewards, 0)
        self._returns += rewards
        self._lengths += 1 if live_mask is None else live_mask
        if len(rows := ends.nonzero()[0]):
            final = take_rows(to_numpy(observations), None)
            for row, entries in self._end_episodes(rows, terminated):
                self._final_infos[row] = infos.build_final_info(row, final) | entries
        observations, dones = self._restart_rows(observations, ends, all_ends)
        if active_mask is not None:
            dones = dones & active_mask
        for row in dones.nonzero()[0].tolist():
            infos.dicts[row] = self._final_infos.pop(row)
        shown_mask = playing_mask = live_mask if live_mask is None else live_mask | dones
        if (stopped_mask := ends if self._play_mode.is_round else self.waiting_mask) is not None and len(
            rows
        ):
            playing_mask = ~stopped_mask & (shown_mask is None or shown_mask)
        # A terminal observation may be NaN. Only an algorithm that learns from waiting rows needs to see it.
        shown_mask = shown_mask if self._play_mode == PlayMode() else playing_mask
        observations = self._store_observations(observations, shown_mask, playing_mask)
        return observations, rewards.astype(np.float32), dones, infos

    def _check_observations(self, observations: Any) -> Any:
        return contract.check_observations(observations, self.observation_space, self.num_envs)

    def _to_env(self, values: Any) -> Any:
        return to_numpy(values) if self.device is None else th.as_tensor(values, device=self.device)

    def _read_results(self, results: list[Any]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the rewards and the terminated and truncated flags, in one transfer from a device."""
        names = "rewards", "terminated flags", "truncated flags"
        columns = [contract.check_shape(*pair, (self.num_envs,)) for pair in zip(names, results, strict=True)]
        if self.device is not None and self.device.type != "cpu":
            columns = list(th.stack([self._to_env(column).float() for column in columns]).cpu())
        rewards, terminated, truncated = map(to_numpy, columns)
        return rewards, terminated.astype(bool), truncated.astype(bool)

    def _prepare_actions(self, actions: Any, live_mask: np.ndarray | None) -> Any:
        actions = self._to_env(actions)
        if isinstance(space := self.action_space, spaces.MultiBinary):
            actions = actions.astype(space.dtype) if self.device is None else actions.to(th.int8)
        if live_mask is None:
            return actions
        if isinstance(space, spaces.Box):
            return select_rows(live_mask, actions, self._to_env(np.clip(0, space.low, space.high)))
        if self.masks is None:
            return actions
        ends = np.cumsum(counts := get_option_counts(space))
        valid = actions * 0
        for index, (count, end) in enumerate(zip(counts, ends, strict=True)):
            valid.reshape(self.num_envs, -1)[:, index] = (self._env_masks[:, end - count : end] * 1).argmax(1)
        return select_rows(live_mask, actions, valid)

    def _restart_rows(
        self, observations: Any, ends: np.ndarray, all_ends: np.ndarray
    ) -> tuple[Any, np.ndarray]:
        """Restart rows where the env doesn't. Return the observations, and the rows that are done."""
        mode, waiting_mask = self.autoreset_mode, self.waiting_mask
        if mode is AutoresetMode.DISABLED and all_ends.any():
            options = {"reset_mask": self._to_env(all_ends)}
            observations = take_rows(observations, None)
            restarted = self._check_observations(self.vector_env.reset(options=options)[0])
            observations = select_rows(all_ends, restarted, observations)
        if self._play_mode.is_round or mode in (AutoresetMode.SAME_STEP, AutoresetMode.DISABLED):
            return observations, ends
        dones = np.zeros_like(ends) if waiting_mask is None else waiting_mask
        if mode is None:
            ends, dones = ends | dones, np.zeros_like(ends)
            if ends.all():
                observations, ends, dones = self._check_observations(self.vector_env.reset()[0]), dones, ends
        elif (dones & all_ends).any():
            raise ValueError(
                "The vector env declares next-step autoreset, but a row has ended in the step that should "
                'have reset it. Correct its metadata["autoreset_mode"], or remove that entry'
            )
        self.waiting_mask = ends if ends.any() else None
        return observations, dones

    def _store_observations(
        self, values: Any, shown_mask: np.ndarray | None, playing_mask: np.ndarray | None
    ) -> Any:
        """Copy the rows of `values` in `shown_mask`, and the action masks of those in `playing_mask`."""
        self._env_masks = masks = self._read_masks(values)
        if not self._play_mode.keeps_tensors:
            values, masks = to_numpy(values), to_numpy(masks)
        values = (
            take_rows(values, None)
            if shown_mask is None
            else select_rows(shown_mask, values, self._observations)
        )
        # A finished row may have no valid action.
        if masks is not None and playing_mask is not None:
            masks = select_rows(playing_mask, masks, self.masks)
            if self._has_mask_key:
                values[MASK_KEY] = select_rows(playing_mask, values[MASK_KEY], self._observations[MASK_KEY])
        self._observations, self.masks = values, masks
        return values

    def _read_masks(self, observations: Any) -> Any:
        if self._has_mask_attribute:
            owner = self._find_owner(MASK_ATTRIBUTE)
            masks = (
                getattr(owner, MASK_ATTRIBUTE)
                if hasattr(owner, MASK_ATTRIBUTE)
                else owner.call(MASK_ATTRIBUTE)
            )
            masks = masks() if callable(masks) else masks
        elif self._has_mask_key:
            masks = observations[MASK_KEY]
        else:
            return None
        shape = self.num_envs, sum(get_option_counts(self.action_space))
        return self._to_env(contract.check_shape("action masks", masks, shape)) > 0
