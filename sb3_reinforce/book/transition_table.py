"""An env's dynamics as arrays, and a policy as a table of action probabilities."""

from typing import Any, cast

import gymnasium as gym
import numpy as np
import torch as th
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse.csgraph import dijkstra
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from sb3_reinforce.arrays import to_tensor
from sb3_reinforce.policies.adapter import ActorCriticAdapter
from sb3_reinforce.policies.protocol import PolicyInputs
from sb3_reinforce.vec_env.batched import BatchedEnv
from sb3_reinforce_envs.tabular import TabularEnv

Policy = BaseAlgorithm | ArrayLike


class TransitionTable:
    """
    The dynamics of the corridor, a maze or an env with Gymnasium's ``P``.

    :param env: An env, its id or a VecEnv
    :ivar transitions: ``[state × action, state]``, the probability of each next state, without termination
    :ivar rewards: ``[state, action]``, the mean reward
    :ivar termination_probs: ``[state, action]``, the probability that the episode terminates
    :ivar start_probs: The probability of starting in each state, or None if the env doesn't declare it
    :ivar decision_mask: Whether some episode takes an action in each state
    """

    def __init__(self, env: Any) -> None:
        self.env = unwrapped = _unwrap_env(env)
        self.start_probs: np.ndarray | None
        if isinstance(unwrapped, TabularEnv):
            self.shape, self.observations = unwrapped.next_state.shape, unwrapped.observations
            self.start_probs, next_states = np.eye(1, self.shape[0])[0], unwrapped.next_state.ravel()
            pairs, probs = np.arange(len(next_states)), np.ones(len(next_states))
            rewards, terminated = unwrapped.rewards.ravel(), next_states == unwrapped.goal
        # Taxi's fickle passenger changes the state in ways that `P` doesn't describe.
        elif hasattr(unwrapped, "P") and not getattr(unwrapped, "fickle_passenger", False):
            self.shape = n_states, n_actions = len(unwrapped.P), int(unwrapped.action_space.n)
            self.observations = np.arange(n_states)
            self.start_probs = getattr(unwrapped, "initial_state_distrib", None)
            outcomes = [
                (pair, *outcome)
                for pair in range(n_states * n_actions)
                for outcome in unwrapped.P[pair // n_actions][pair % n_actions]
            ]
            pairs, probs, next_states, rewards, terminated = map(np.array, zip(*outcomes, strict=True))
        else:
            raise TypeError(f"{env} has no transition table `P` that describes all of its dynamics")
        self.rewards = np.bincount(pairs, probs * rewards).reshape(self.shape)
        self.termination_probs = np.bincount(pairs, probs * terminated).reshape(self.shape)
        self.transitions = sparse.csr_array(
            (probs * (1 - terminated), (pairs, next_states)),
            shape=(self.rewards.size, self.shape[0]),
            dtype=float,
        )
        can_start = (
            np.ones(self.shape[0], bool) if self.start_probs is None else np.asarray(self.start_probs) > 0
        )
        self.decision_mask = find_reachable_states(
            self.compute_state_transitions(np.ones(self.shape)), can_start
        )

    def compute_state_transitions(self, probs: np.ndarray) -> Any:
        """Return the ``[state, next state]`` probabilities of non-terminal steps under `probs`."""
        row_offsets = np.arange(0, probs.size + 1, self.shape[1])
        return sparse.csr_array((probs.ravel(), np.arange(probs.size), row_offsets)) @ self.transitions

    def get_action_probs(self, policy: Policy) -> np.ndarray:
        """Return π as ``[state, action]``."""
        if isinstance(policy, BaseAlgorithm):
            with th.no_grad():
                probs = self.compute_model_probs(policy).cpu().numpy().astype(np.float64)
        else:
            probs, (n_states, n_actions) = np.array(policy, np.float64), self.shape
            # The row of a final goal state may be omitted.
            if probs.shape not in [
                (n_actions,),
                self.shape,
                (n_states - (not self.decision_mask[-1]), n_actions),
            ]:
                raise ValueError(
                    f"The probabilities must have the shape ({n_actions},) or {self.shape}, not {probs.shape}"
                )
            probs = np.where(self.decision_mask[:, None], np.resize(probs, self.shape), 1 / n_actions)
            if not ((probs >= 0).all() and np.allclose(probs.sum(axis=1), 1)):
                raise ValueError("The probabilities of a state must be non-negative and sum to 1")
        return probs / probs.sum(axis=1, keepdims=True)

    def compute_model_probs(self, model: BaseAlgorithm) -> th.Tensor:
        """Return the differentiable ``[state, action]`` probabilities of `model`."""
        model_spaces, env_spaces = (
            (owner.observation_space, owner.action_space) for owner in (model, self.env)
        )
        if model_spaces != env_spaces:
            raise ValueError(
                f"The model has the spaces {model_spaces}, but the unwrapped env has {env_spaces}"
            )
        policy = ActorCriticAdapter(model.policy)
        if policy.lstms or getattr(model, "uses_masks", False):
            raise ValueError("A recurrent or masked model has no table of probabilities: use evaluate_policy")
        observations: Any = self.observations
        if vec_normalize := model.get_vec_normalize_env():
            observations = vec_normalize.normalize_obs(observations)
        inputs = PolicyInputs(to_tensor(observations, model.device))
        dummy_actions = th.zeros(len(observations), dtype=th.long, device=model.device)
        log_probs = policy.evaluate_actions(
            inputs, dummy_actions, with_values=False, with_all_log_probs=True
        ).all_log_probs
        return cast(th.Tensor, log_probs).exp()


def find_reachable_states(transitions: Any, sources: np.ndarray) -> np.ndarray:
    """Return a mask of `sources` and of the states that `transitions` lead to from them."""
    return np.isfinite(dijkstra(transitions > 0, indices=np.flatnonzero(sources), min_only=True))


def _unwrap_env(env: Any) -> Any:
    unwrapped = getattr(gym.make(env) if isinstance(env, str) else env, "unwrapped", None)
    if isinstance(unwrapped, BatchedEnv):
        return unwrapped.vector_env.single_env
    return unwrapped.get_attr("unwrapped", 0)[0] if isinstance(unwrapped, VecEnv) else unwrapped
