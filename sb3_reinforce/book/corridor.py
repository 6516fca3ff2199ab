"""Closed forms for the Short Corridor, where the probability of going right is the same in every state."""

from typing import Any

import numpy as np

from sb3_reinforce_envs.corridor import ShortCorridorEnv


def compute_start_value(p_right: Any) -> Any:
    """Return the value of the start state under the policy with P(right) = `p_right`."""
    return 2 * (p_right - 2) / (p_right * (1 - p_right))


def compute_exact_variance(
    p_right: float, estimator: str = "reward_to_go", use_baseline: bool = True
) -> float:
    """Return the variance of one episode's estimate of ∂v/∂h(right), once b or q̂ has converged."""
    moments = _compute_second_moments(p_right)
    length, mean_square, gradient = -moments[0, 1], moments[1, 1], moments[0, 3]
    if estimator == "all_actions":  # each step adds the same amount
        weights = [0, -gradient / length, 0, 0, 0]
    elif estimator == "trajectory":  # b is the mean of G_0 over all steps
        weights = [0, 0, use_baseline * mean_square / length, 0, 1]
    else:  # b is the mean of G_t over all steps
        weights = [0, 0, use_baseline * (mean_square + length) / (2 * length), 1, 0]
    return float(weights @ moments @ weights - gradient**2)


def _compute_second_moments(p_right: float) -> np.ndarray:
    """
    Return E[z zᵀ] for z = (1, G_0, Σ ψ_t, Σ G_t ψ_t, G_0 Σ ψ_t), where ψ = ∂ log π / ∂h(right).

    An episode's z is linear in that of its remainder, so these moments have Bellman equations too.
    """
    next_state, equations = ShortCorridorEnv().next_state, np.eye(4 * 25).reshape(4, 25, 4, 25)
    for state, action in np.ndindex(3, 2):
        psi, probability = action - p_right, (1 - p_right, p_right)[action]
        step = np.eye(5)
        step[1:, :3] += [[-1, 0, 0], [psi, 0, 0], [-psi, psi, 0], [-psi, psi, -1]]
        equations[state, :, next_state[state, action]] -= probability * np.kron(step, step)
    goal_moments = np.eye(100)[3 * 25]
    return np.linalg.solve(equations.reshape(100, 100), goal_moments)[:25].reshape(5, 5)
