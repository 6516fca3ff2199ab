"""Validation and derivation of seeds."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
import torch as th

from sb3_reinforce.checks import check_integer

check_seed = partial(check_integer, low=0, high=2**32 - 1)


def derive_seed(seed: int, *keys: int) -> int:
    """Return a hash of `seed` and `keys`. Nearby seeds would overlap, since env i gets ``seed + i``."""
    return int(np.random.SeedSequence([seed, *keys]).generate_state(1)[0]) // 2


@contextmanager
def fork_torch_rng(rng: np.random.Generator | None, device: th.device) -> Iterator[None]:
    """Return a context in which `rng`, if given, replaces torch's global RNG, which an env may seed."""
    if rng is None:
        yield
        return
    index = th.cuda.current_device() if device == th.device("cuda") else device.index
    generator = th.cuda.default_generators[index] if device.type == "cuda" else th.default_generator
    state = generator.get_state()
    generator.manual_seed(int(rng.integers(2**62)))
    try:
        yield
    finally:
        generator.set_state(state)
