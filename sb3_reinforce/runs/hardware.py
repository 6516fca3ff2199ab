"""The device and the thread count. Unlike the library, the command line owns its process and may set them."""

import torch as th
from threadpoolctl import threadpool_limits

from sb3_reinforce.features import SmallCNN


def check_device(device: str) -> None:
    """Raise ValueError if torch cannot allocate on `device`."""
    try:
        th.empty(0, device=None if device == "auto" else device)
    except (RuntimeError, AssertionError) as error:
        raise ValueError(f"--device {device} is not available: {error}") from None


def use_one_thread() -> None:
    """Limit torch and BLAS to one thread. On small networks, more threads busy-wait and delay the envs."""
    th.set_num_threads(1)
    threadpool_limits(1, user_api="blas")


def configure_threads(policy: th.nn.Module) -> None:
    """Use one thread, unless `policy` has a CNN. `SmallCNN` leaves the other cores to the emulators too."""
    layer_types = set(map(type, policy.modules()))
    if SmallCNN in layer_types or th.nn.Conv2d not in layer_types:
        use_one_thread()
