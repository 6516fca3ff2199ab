"""A policy's layers as NumPy functions, whose calls cost a fraction of torch's. Others still run in torch."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BaseModel
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor
from torch import nn

from sb3_reinforce.arrays import compute_tanh, to_tensor
from sb3_reinforce.integrations.private_api import has_hooks
from sb3_reinforce.policies.adapter import ActorCriticAdapter
from sb3_reinforce.policies.extractors import DictExtractor
from sb3_reinforce.policies.layers import convert_linear, get_alternative_forward, is_plain_cnn, is_small
from sb3_reinforce.policies.linear import OneHotLinear

Layer = Callable[[Any], Any]

MAX_PIXELS = 2**16  # of a vector step; with more, torch's convolutions are faster


def convert_extractor(policy: ActorCriticAdapter) -> tuple[Layer | None, Layer]:
    """Return the extractor's first stage, or None if it has no stages, and the rest of the extractor."""
    module = policy.module
    space, normalize_images = module.observation_space, module.normalize_images
    if policy.stages:
        encode, rest = policy.stages
        return _chain(_make_flattener(space, normalize_images), encode), convert_module(rest, policy.device)
    if getattr(module, "is_table", False):
        return None, partial(np.asarray, dtype=np.intp)
    # As in `forward`. The two attributes differ once a user has replaced one of them.
    extractor = module.features_extractor if module.share_features_extractor else module.pi_features_extractor
    can_convert = policy.device.type == "cpu" and not any(map(has_hooks, extractor.modules()))
    return None, (
        can_convert and _convert_known_extractor(extractor, space, normalize_images)
    ) or _run_in_torch(
        lambda observations: BaseModel.extract_features(module, observations, extractor), policy.device
    )


def _convert_known_extractor(extractor: Any, space: Any, normalize_images: bool) -> Layer | None:
    """Return the extractor with SB3's preprocessing, or None if it has no NumPy form."""
    if type(extractor).forward in (CombinedExtractor.forward, DictExtractor.forward):
        children = zip(space, extractor.extractors.values(), strict=True)
        parts: Any = {
            key: _convert_known_extractor(child, space[key], normalize_images) for key, child in children
        }
        if not all(parts.values()):
            return None
        return lambda observations: np.concatenate([parts[key](observations[key]) for key in parts], axis=1)
    flatten = _make_flattener(space, normalize_images)
    if type(extractor) in (FlattenExtractor, nn.Flatten):
        return flatten
    if is_plain_cnn(extractor):
        return _chain(flatten, _convert_cnn(extractor, space.shape))
    return (forward := get_alternative_forward(extractor, "as_numpy")) and _chain(flatten, forward)


def _convert_cnn(extractor: Any, shape: tuple[int, ...]) -> Layer:
    cpu = th.device("cpu")
    in_numpy = _chain(convert_module(extractor.cnn, cpu), convert_module(extractor.linear, cpu))
    in_torch = _run_in_torch(extractor, cpu)
    return lambda pixels: (in_numpy if pixels.size <= MAX_PIXELS else in_torch)(pixels.reshape(-1, *shape))


def convert_mlp(policy: ActorCriticAdapter) -> Layer:
    """Return the layers from the actor's features to the input of the action head."""
    if policy.has_plain_mlp:
        return convert_module(policy.module.mlp_extractor.policy_net, policy.device)
    return _run_in_torch(lambda features: policy.run_mlp(features)[0], policy.device)


def convert_module(module: nn.Module, device: th.device) -> Layer:
    is_on_cpu = device.type == "cpu"
    if has_hooks(module) or not (is_on_cpu or is_small(module)):
        return _run_in_torch(module, device)
    if type(module) is nn.Sequential:
        return _chain(*(convert_module(child, device) for child in module))
    if type(module) is nn.Tanh:
        return compute_tanh
    if type(module) is nn.ReLU:
        return lambda inputs: np.maximum(inputs, 0)
    if type(module) is OneHotLinear:
        return module.weight.numpy(force=True).T.__getitem__
    if type(module) is nn.Linear:
        return convert_linear(module.weight, module.bias)
    if type(module) is nn.Conv2d and (module.padding, module.dilation, module.groups) == ((0, 0), (1, 1), 1):
        return _convert_convolution(module)
    if type(module) is nn.Flatten and (module.start_dim, module.end_dim) == (1, -1):
        return lambda inputs: inputs.reshape(len(inputs), -1)
    return (is_on_cpu and get_alternative_forward(module, "as_numpy")) or _run_in_torch(module, device)


def _chain(*layers: Layer) -> Layer:
    def run_chain(inputs: Any) -> Any:
        for layer in layers:
            inputs = layer(inputs)
        return inputs

    return run_chain


def _convert_convolution(module: nn.Conv2d) -> Layer:
    """Return a linear layer on each window of the image. Channels last make a window's rows contiguous."""
    linear = convert_linear(module.weight.permute(0, 2, 3, 1).flatten(1), module.bias)
    (height, width), (y_stride, x_stride) = module.kernel_size, module.stride

    def convolve(images: np.ndarray) -> np.ndarray:
        pixels = np.ascontiguousarray(images.transpose(0, 2, 3, 1))
        count, rows, columns, channels = pixels.shape
        row_bytes = columns * (pixel_bytes := channels * pixels.itemsize)
        grid = count, (rows - height) // y_stride + 1, (columns - width) // x_stride + 1
        strides = rows * row_bytes, y_stride * row_bytes, x_stride * pixel_bytes, row_bytes, pixels.itemsize
        windows = np.ndarray((*grid, height, width * channels), pixels.dtype, pixels, strides=strides)
        return linear(windows.reshape(-1, height * width * channels)).reshape(*grid, -1).transpose(0, 3, 1, 2)

    return convolve


def _make_flattener(space: spaces.Space, normalize_images: bool) -> Layer:
    """Return SB3's ``preprocess_obs``, followed by flattening."""
    if isinstance(space, spaces.Dict):
        parts = {key: _make_flattener(part, normalize_images) for key, part in space.items()}
        return lambda obs: {key: flatten(obs[key]) for key, flatten in parts.items()}
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        sizes = np.atleast_1d(space.n if isinstance(space, spaces.Discrete) else space.nvec).astype(np.intp)
        offsets, width = sizes.cumsum() - sizes, sizes.sum()

        def encode_one_hot(obs: np.ndarray) -> np.ndarray:
            features = np.zeros((len(obs), width), np.float32)
            features[np.arange(len(obs))[:, None], obs.reshape(len(obs), -1).astype(np.intp) + offsets] = 1
            return features

        return encode_one_hot
    if normalize_images and is_image_space(space):
        return lambda obs: np.multiply(obs.reshape(len(obs), -1), 1 / 255, dtype=np.float32)
    return lambda obs: obs.reshape(len(obs), -1).astype(np.float32, copy=False)


def _run_in_torch(function: Callable[[Any], th.Tensor], device: th.device) -> Layer:
    return th.no_grad()(lambda inputs: function(to_tensor(inputs, device)).cpu().numpy())
