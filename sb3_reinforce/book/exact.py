"""Values and gradients computed from an env's transition table, with no sampling and no time limit."""

from typing import Any

import numpy as np
import torch as th
from scipy import sparse
from scipy.sparse.linalg import splu
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_reinforce.book.transition_table import Policy, TransitionTable, find_reachable_states
from sb3_reinforce.checks import check_number


def exact_values(env: Any, policy: Policy, gamma: float | None = None) -> np.ndarray:
    """
    Compute v_π by solving the Bellman equations.

    :param env: The corridor, a maze or an env with a ``P`` table: an env, its id or a VecEnv
    :param policy: A model, or action probabilities: one row for all states, or one for each
    :param gamma: The discount factor. By default the model's, and 1 for probabilities
    :return: The value of every state. It is 0 for a state in which no episode takes an action
    """
    table = TransitionTable(env)
    return _solve_bellman_equations(table, table.get_action_probs(policy), _resolve_gamma(policy, gamma))[0]


def exact_gradient(env: Any, policy: Policy, gamma: float | None = None) -> Any:
    """
    Compute ∇E[v_π(start)] by the policy gradient theorem, as Σ_s η(s) Σ_a q_π(s, a) ∇π(a | s).

    :param env: The corridor, a maze or an env with a ``P`` table: an env, its id or a VecEnv
    :param policy: A model, or action probabilities: one row for all states, or one for each
    :param gamma: The discount factor. By default the model's, and 1 for probabilities
    :return: For a model, the gradient of each of the policy's named parameters. For probabilities, that of
        the softmax preferences behind them, in the same shape
    """
    table, gamma = TransitionTable(env), _resolve_gamma(policy, gamma)
    if table.start_probs is None:
        raise TypeError(
            f"{env} needs an `initial_state_distrib`, with the probability of starting in each state"
        )
    probs = table.get_action_probs(policy)
    values, factorization = _solve_bellman_equations(table, probs, gamma)
    visits = factorization.solve(np.asarray(table.start_probs, float), trans="T")  # η, discounted
    action_values = table.rewards + gamma * (table.transitions @ values).reshape(table.shape)
    # Subtracting v changes nothing, since the ∇π of a state sum to 0, and it reduces rounding errors.
    weights = visits[:, None] * (action_values - values[:, None])

    if not isinstance(policy, BaseAlgorithm):
        by_state = probs * weights
        return by_state.sum(axis=0) if np.ndim(policy) == 1 else by_state[: np.shape(policy)[0]]
    parameters = {name: tensor for name, tensor in policy.policy.named_parameters() if tensor.requires_grad}
    with th.enable_grad():
        model_probs = table.compute_model_probs(policy)
        surrogate = (model_probs * model_probs.new_tensor(weights)).sum()
    gradients = th.autograd.grad(surrogate, list(parameters.values()), materialize_grads=True)
    return {name: gradient.numpy(force=True) for name, gradient in zip(parameters, gradients, strict=True)}


def _resolve_gamma(policy: Policy, gamma: float | None) -> float:
    return check_number("gamma", getattr(policy, "gamma", 1.0) if gamma is None else gamma, high=1)


def _solve_bellman_equations(
    table: TransitionTable, probs: np.ndarray, gamma: float
) -> tuple[np.ndarray, Any]:
    """Return v, and the LU factorisation of the matrix in (I − γP) v = r."""
    # Unreachable states would make the equations singular at γ = 1.
    probs = probs * table.decision_mask[:, None]
    transitions = table.compute_state_transitions(probs)
    can_terminate = (probs * table.termination_probs).any(axis=1)
    if gamma == 1 and not find_reachable_states(transitions.T, can_terminate)[table.decision_mask].all():
        raise ValueError("From some state this policy never ends its episode, so its value needs gamma < 1")
    factorization = splu((sparse.eye_array(len(probs)) - gamma * transitions).tocsc())
    return factorization.solve((probs * table.rewards).sum(axis=1)), factorization
