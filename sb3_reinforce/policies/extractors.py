"""The default feature extractor for Dict observations, and shortcuts through known extractors."""

from typing import Any

import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import CombinedExtractor
from torch import nn

from sb3_reinforce.features import Standardize
from sb3_reinforce.integrations.private_api import has_hooks
from sb3_reinforce.policies.layers import is_plain_cnn


def is_vector_space(space: spaces.Space) -> bool:
    return isinstance(space, spaces.Box) and not is_image_space(space)


class DictExtractor(CombinedExtractor):
    """
    SB3's ``CombinedExtractor``, also for keys that ``nn.ModuleDict`` rejects, such as ``"items"``.

    :param standardize: Standardise each Box that is not an image
    :param clip: The argument of `Standardize`
    """

    def __init__(
        self,
        observation_space: spaces.Dict,
        standardize: bool = True,
        clip: float | None = None,
        **kwargs: Any,
    ) -> None:
        module_names = {
            key: key if key and "." not in key and not hasattr(nn.ModuleDict(), key) else f"key {index}"
            for index, key in enumerate(observation_space)
        }
        subspaces = [(name, observation_space[key]) for key, name in module_names.items()]
        super().__init__(spaces.Dict(subspaces), **kwargs)
        self.module_names = module_names
        for name, space in subspaces:
            if standardize and is_vector_space(space) and isinstance(self.extractors[name], nn.Flatten):
                self.extractors[name] = Standardize(space, robust=True, clip=clip)

    def forward(self, observations: dict[str, th.Tensor]) -> th.Tensor:
        return super().forward({name: observations[key] for key, name in self.module_names.items()})


def update_buffers(module: nn.Module, inputs: Any) -> None:
    """Update buffers as ``module(inputs)`` does in training mode, without the layers that come later."""
    if next(module.buffers(), None) is None:
        return
    if has_hooks(module):
        module(inputs)
    elif type(module) is Standardize:
        module.add_samples(inputs)
    elif type(module) is DictExtractor:
        for key, name in module.module_names.items():
            update_buffers(module.extractors[name], inputs[key])
    elif type(module) is nn.Sequential and (
        indices := [i for i, each in enumerate(module) if [*each.buffers()]]
    ):
        update_buffers(module[indices[-1]], module[: indices[-1]](inputs))
    else:
        module(inputs)


def order_channels_last(observations: Any, extractor: nn.Module) -> Any:
    """Return `observations` with the images of plain CNNs in the memory order that is a quarter faster."""
    if type(extractor) is DictExtractor:
        children = {key: extractor.extractors[name] for key, name in extractor.module_names.items()}
        return {key: order_channels_last(observations[key], child) for key, child in children.items()}
    return (
        observations.contiguous(memory_format=th.channels_last) if is_plain_cnn(extractor) else observations
    )
