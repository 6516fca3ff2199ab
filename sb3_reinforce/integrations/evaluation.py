"""SB3's evaluation, with the env's masks and the policy's recurrent state together."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from types import SimpleNamespace
from typing import Any

import numpy as np
from stable_baselines3.common import evaluation
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from sb3_reinforce.arrays import concatenate_rows, take_rows
from sb3_reinforce.batch import Episode
from sb3_reinforce.integrations.private_api import unwrap_compiled
from sb3_reinforce.masks import check_masks
from sb3_reinforce.policies.masks import accepts_masks
from sb3_reinforce.vec_env.attributes import MaskReader, make_mask_reader
from sb3_reinforce.vec_env.gymnasium_vec_env import adapt_vector_env
from sb3_reinforce.vec_env.scoring import find_scorer


def evaluate_policy(model: BaseAlgorithm | BasePolicy, env: GymEnv, *args: Any, **kwargs: Any) -> Any:
    """
    Run SB3's ``evaluate_policy``, with the env's ``score_episodes``, and its masks if the model uses masks.

    :param model: A model of any SB3 algorithm, or a policy
    :param env: A Gymnasium env, a Gymnasium vector env or a VecEnv
    :param args: The further arguments of SB3's function, from ``n_eval_episodes`` on
    :param kwargs: The same, by name
    :return: The mean and the std of the returns, or with ``return_episode_rewards`` all returns and lengths
    """
    proxy = MaskedModelProxy(model, make_evaluation_mask_reader(model, vec_env := _make_vec_env(env)))
    return run_evaluation(evaluation.evaluate_policy, proxy, vec_env, *args, **kwargs)


def run_evaluation(evaluate: Callable[..., Any], model: Any, env: GymEnv, *args: Any, **kwargs: Any) -> Any:
    """Call SB3's or sb3-contrib's `evaluate`, with the env's scores and the model's faster predictor."""
    proxy = model if isinstance(model, MaskedModelProxy) else MaskedModelProxy(model, None)
    env = _make_vec_env(env)
    with proxy.use_predictors(env.num_envs):
        return (evaluate_with_scores if find_scorer(env) else evaluate)(proxy, env, *args, **kwargs)


def _make_vec_env(env: GymEnv) -> VecEnv:
    adapted = adapt_vector_env(env)
    return adapted if isinstance(adapted, VecEnv) else DummyVecEnv([lambda: adapted])


def evaluate_with_scores(
    model: Any,
    env: VecEnv,
    n_eval_episodes: int = 10,
    deterministic: bool = True,
    render: bool = False,
    callback: Callable[[dict[str, Any], dict[str, Any]], None] | None = None,
    reward_threshold: float | None = None,
    return_episode_rewards: bool = False,
    warn: bool = True,
    **_: Any,
) -> Any:
    """Return what SB3's ``evaluate_policy`` does, with one call of ``score_episodes`` for all episodes."""
    steps: list[list[tuple]] = [[] for _ in range(env.num_envs)]
    episodes: list[Episode] = []

    def predict_actions(observations: Any, **kwargs: Any) -> Any:
        proxy.observations = take_rows(observations, None)  # the step may overwrite them
        return model.predict(observations, **kwargs)

    def record_step(values: dict[str, Any], global_values: dict[str, Any]) -> None:
        row, info = values["i"], values["info"]
        rows = slice(row, row + 1)
        steps[row].append(
            (take_rows(proxy.observations, rows), values["actions"][rows], values["rewards"][rows])
        )
        if values["done"] and ("episode" in info or not values["is_monitor_wrapped"]):
            # A row of a vector env may have waited after its episode's end.
            played, steps[row] = steps[row][: info.get("episode", {}).get("l")], []
            observations, actions, rewards = map(concatenate_rows, zip(*played, strict=True))
            episodes.append(Episode(observations, actions, rewards, float(rewards.sum()), info))
        if callback:
            callback(values, global_values)

    proxy, scorer = SimpleNamespace(predict=predict_actions), find_scorer(env)
    assert scorer is not None
    returns, lengths = evaluation.evaluate_policy(
        proxy, env, n_eval_episodes, deterministic, render, record_step, None, True, warn
    )
    totals = returns + scorer(episodes)
    if reward_threshold is not None and totals.mean() <= reward_threshold:
        raise AssertionError(
            f"The mean return {totals.mean():.2f} is not above reward_threshold={reward_threshold}"
        )
    return (totals.tolist(), lengths) if return_episode_rewards else (totals.mean(), totals.std())


def make_evaluation_mask_reader(model: Any, env: VecEnv) -> MaskReader | None:
    """Return the env's mask reader if `model` has trained with masks, or is untrained and accepts them."""
    if (uses_masks := getattr(model, "uses_masks", None)) is None:
        policy = unwrap_compiled(getattr(model, "policy", model))
        return make_mask_reader(env) if accepts_masks(type(policy)) else None
    if uses_masks and not make_mask_reader(env):
        env.reset()  # the attribute may exist only from then on
        if not make_mask_reader(env):
            raise ValueError("The model has trained with masks, so its env needs them too: use ActionMasker")
    return make_mask_reader(env) if uses_masks else None


class MaskedModelProxy:
    """Replaces `model` during an evaluation, and passes `predict` what the evaluation leaves out."""

    def __init__(self, model: Any, read_masks: MaskReader | None) -> None:
        vars(self).update(wrapped_model=model, _read_masks=read_masks, _state=None, _get_predictor=None)

    @contextmanager
    def use_predictors(self, n_envs: int) -> Iterator[None]:
        """Return a context in which the model's weights are read once, if it has a faster predictor."""
        if make_predictor := getattr(self.wrapped_model, "_make_predictor", None):
            vars(self)["_get_predictor"] = cache(partial(make_predictor, n_envs))
        try:
            yield
        finally:
            vars(self)["_get_predictor"] = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self.wrapped_model, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.wrapped_model, name, value)

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
        **masks: Any,
    ) -> tuple[np.ndarray, Any]:
        if not masks and self._read_masks:
            masks = {"action_masks": self._read_masks(observation)}
        if self._get_predictor and (predictor := self._get_predictor(bool(deterministic), bool(masks))):
            valid = check_masks(masks["action_masks"], self.action_space) if masks else None
            if (actions := predictor.predict(observation, valid)) is not None:
                return actions, None
        # sb3-contrib's masked evaluation never passes the state back.
        if state is None and episode_start is not None and not np.all(episode_start):
            state = self._state
        actions, vars(self)["_state"] = self.wrapped_model.predict(
            observation, state, episode_start, deterministic, **masks
        )
        return actions, self._state
