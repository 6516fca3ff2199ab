"""SOAP (Vyas et al., 2024, arXiv:2409.11321): Adam along the principal axes of each layer's gradients."""

from collections.abc import Iterable
from typing import Any

import torch as th

from sb3_reinforce.integrations.private_api import foreach

__all__ = ["SOAP"]

MAX_ROTATED_SIZE = 600  # a side costs its square in memory, and its cube in time


class SOAP(th.optim.Optimizer):
    """
    Adam scales each weight's step on its own. SOAP first rotates a weight matrix's gradient so that its
    rows and columns are uncorrelated, which gets far more out of the one step that REINFORCE takes for each
    batch. Convolutions are flattened to matrices, vectors get plain Adam, and a side of over 600 is left
    unrotated.

    :param params: The parameters, or parameter groups
    :param lr: The learning rate
    :param betas: The decay of the gradient's mean, and that of its squares and covariances
    :param eps: Added to the denominator, as in Adam
    :param refresh: The number of steps between eigendecompositions
    """

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 3e-3,
        betas: tuple[float, float] = (0.9, 0.99),
        eps: float = 1e-8,
        refresh: int = 10,
    ) -> None:
        super().__init__(params, {"lr": lr, "betas": betas, "eps": eps, "refresh": refresh})

    @th.no_grad()
    def step(self) -> None:  # type: ignore[override]
        """Update every parameter that has a gradient."""
        for group in self.param_groups:
            if parameters := [parameter for parameter in group["params"] if parameter.grad is not None]:
                _step_group(parameters, [self.state[parameter] for parameter in parameters], group)


def _step_group(parameters: list[Any], states: list[dict[str, Any]], group: dict[str, Any]) -> None:
    """Replace the entries of each state and modify none, so that a shallow copy of it is a snapshot."""
    mean_decay, decay = group["betas"]
    gradients = [_prepare_gradient(each.grad, state) for each, state in zip(parameters, states, strict=True)]
    # Both averages are kept along the axes.
    rotated = [_rotate(state["axes"], gradient) for state, gradient in zip(states, gradients, strict=True)]
    means = foreach.lerp([state["mean"] for state in states], rotated, 1 - mean_decay)
    squares = foreach.lerp([state["squares"] for state in states], foreach.mul(rotated, rotated), 1 - decay)
    # Adam's bias corrections are folded into scalars.
    corrections = [(1 - decay ** (state["step"] + 1)) ** 0.5 for state in states]
    foreach.add_(denominators := foreach.sqrt(squares), [group["eps"] * each for each in corrections])
    directions = foreach.div(means, denominators)

    for index, (parameter, state) in enumerate(zip(parameters, states, strict=True)):
        state.update(step=(step := state["step"] + 1), mean=means[index], squares=squares[index])
        direction = _rotate_back(state["axes"], directions[index])
        parameter.sub_(
            direction.view_as(parameter) if parameter.ndim > 2 else direction,
            alpha=group["lr"] * corrections[index] / (1 - mean_decay**step),
        )
        if state["axes"]:
            _update_covariances(state, gradients[index], decay)
            if step == 1 or step % group["refresh"] == 0:
                _update_axes(state)


def _prepare_gradient(gradient: th.Tensor, state: dict[str, Any]) -> th.Tensor:
    """Return `gradient` in the shape of the moving averages, and fill `state` if it is empty."""
    # A convolution counts as a matrix, unless its state began as that of plain Adam.
    if gradient.ndim > 2 and (not state or state["axes"]):
        gradient = gradient.flatten(1)
    if not state:
        sides = gradient.shape if gradient.ndim == 2 else ()
        state.update(step=0, mean=th.zeros_like(gradient), squares=th.zeros_like(gradient))
        axes = [th.eye(side, device=gradient.device) if side <= MAX_ROTATED_SIZE else None for side in sides]
        state.update(axes=axes, covariances=[None if axis is None else th.zeros_like(axis) for axis in axes])
    return gradient


def _rotate(axes: list[th.Tensor | None], matrix: th.Tensor) -> th.Tensor:
    left, right = axes or (None, None)
    matrix = matrix if left is None else left.t().mm(matrix)
    return matrix if right is None else matrix.mm(right)


def _rotate_back(axes: list[th.Tensor | None], matrix: th.Tensor) -> th.Tensor:
    left, right = axes or (None, None)
    matrix = matrix if left is None else left.mm(matrix)
    return matrix if right is None else matrix.mm(right.t())


def _update_covariances(state: dict[str, Any], gradient: th.Tensor, decay: float) -> None:
    factors = gradient, gradient.t()
    state["covariances"] = [
        None if old is None else old.addmm(factors[side], factors[1 - side], beta=decay, alpha=1 - decay)
        for side, old in enumerate(state["covariances"])
    ]


def _update_axes(state: dict[str, Any]) -> None:
    """Set the axes to the covariances' eigenvectors, and rotate the moving averages with them."""
    # float64 is needed for convergence, and not every device has it.
    axes = [
        None if covariance is None else th.linalg.eigh(covariance.cpu().double()).eigenvectors.to(covariance)
        for covariance in state["covariances"]
    ]
    axes = [None if axis is None else axis.contiguous() for axis in axes]  # as a loaded state has them
    rotations = [None if old is None else old.T @ new for old, new in zip(state["axes"], axes, strict=True)]
    overlaps = [None if rotation is None else rotation.square() for rotation in rotations]
    state.update(
        axes=axes, mean=_rotate(rotations, state["mean"]), squares=_rotate(overlaps, state["squares"])
    )
