"""Atomic updates: an update happens completely or not at all."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch as th
from torch import nn

from sb3_reinforce.soap import SOAP


@contextmanager
def roll_back_on_error(optimizer: th.optim.Optimizer, *modules: nn.Module) -> Iterator[None]:
    """Restore the weights, the buffers and the optimiser's state after any error, Ctrl-C included."""
    tensors = [parameter.data for group in optimizer.param_groups for parameter in group["params"]]
    tensors += [buffer for module in modules for buffer in module.buffers()]
    # SOAP replaces its tensors at each step, where other optimisers modify theirs.
    copy_state: Any = dict if type(optimizer) is SOAP else copy_tensors
    saved_state = {parameter: copy_state(state) for parameter, state in optimizer.state.items()}
    saved_tensors = copy_tensors(tensors)
    try:
        yield
    except BaseException:
        for tensor, saved in zip(tensors, saved_tensors, strict=True):
            tensor.copy_(saved)
        optimizer.state.clear()
        optimizer.state.update(saved_state)
        for module in modules:
            module.train(False)
        raise


def copy_tensors(value: Any) -> Any:
    # `deepcopy` takes ten times as long for each tensor.
    if isinstance(value, th.Tensor):
        return value.clone()
    if isinstance(value, dict):
        return {key: copy_tensors(item) for key, item in value.items()}
    return [copy_tensors(item) for item in value] if isinstance(value, list) else value
