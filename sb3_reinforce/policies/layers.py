"""Inspection of layers, and faster ways to run them on a CPU."""

from collections.abc import Callable
from functools import partial
from operator import methodcaller
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.torch_layers import NatureCNN
from torch import nn

from sb3_reinforce.arrays import MIN_SIGMOID_FLOATS, compute_tanh
from sb3_reinforce.integrations.private_api import has_hooks

MAX_COPIED_WEIGHTS = 2**17  # into the memory order that is faster for a few rows
MAX_SEPARATE_ROWS = 4
MAX_SMALL_WEIGHTS = 2**19
CNN_LAYERS = nn.Sequential, nn.Conv2d, nn.ReLU, nn.Flatten, nn.Linear


class _Tanh(th.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: th.Tensor) -> th.Tensor:
        outputs = th.as_tensor(compute_tanh(inputs.detach().numpy()))
        ctx.save_for_backward(outputs)
        return outputs

    @staticmethod
    def backward(ctx: Any, gradient: th.Tensor) -> th.Tensor:
        return th.ops.aten.tanh_backward(gradient, *ctx.saved_tensors)


def is_small(module: nn.Module) -> bool:
    """Return whether a CPU runs `module` on a few rows in less time than a transfer to a GPU takes."""
    has_convolutions = any(isinstance(layer, nn.Conv2d) for layer in module.modules())
    return not has_convolutions and sum(map(th.numel, module.parameters())) <= MAX_SMALL_WEIGHTS


def is_plain_cnn(extractor: nn.Module) -> bool:
    """Return whether `extractor` runs its ``cnn`` and then its ``linear`` with the layer types of SB3's."""
    return type(extractor).forward is NatureCNN.forward and all(
        (layer is extractor or type(layer) in CNN_LAYERS) and not has_hooks(layer)
        for layer in extractor.modules()
    )


def get_alternative_forward(module: nn.Module, method: str) -> Any:
    """Return the result of the optional `method`, which replaces the module's ``forward``, or None."""
    # The method would bypass a hook, or a `forward` that a subclass overrides.
    members = next(vars(kind) for kind in type(module).__mro__ if vars(kind).keys() & {"forward", method})
    is_usable = method in members and not any(map(has_hooks, module.modules()))
    return members[method](module) if is_usable else None


def run_layers(layers: nn.Module, inputs: th.Tensor) -> th.Tensor:
    """Return ``layers(inputs)``, with `compute_tanh` for large inputs."""
    if type(layers) is not nn.Sequential or has_hooks(layers) or not inputs.is_cpu:
        return layers(inputs)
    for layer in layers:
        is_faster = (
            type(layer) is nn.Tanh and inputs.numel() >= MIN_SIGMOID_FLOATS and inputs.dtype == th.float32
        )
        inputs = _Tanh.apply(inputs) if is_faster and not has_hooks(layer) else layer(inputs)
    return inputs


def convert_linear(weights: th.Tensor, biases: th.Tensor | None) -> Callable[[np.ndarray], np.ndarray]:
    weight = weights.numpy(force=True)
    if weight.size > MAX_COPIED_WEIGHTS:
        multiply: Any = partial(_multiply_large_matrix, weight)
    else:
        multiply = methodcaller("dot", np.ascontiguousarray(weight.T))
    if biases is None:
        return multiply
    bias = biases.numpy(force=True)[None]

    def apply_linear(inputs: np.ndarray) -> np.ndarray:
        outputs = multiply(inputs)
        outputs += bias
        return outputs

    return apply_linear


def _multiply_large_matrix(weight: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """Return ``inputs @ weight.T``. A matrix product repacks `weight`, which a few rows don't repay."""
    if inputs.ndim > 2:
        return inputs @ weight.T
    return (
        (weight @ inputs[:, :, None])[:, :, 0] if len(inputs) <= MAX_SEPARATE_ROWS else weight.dot(inputs.T).T
    )
