"""The limit on the memory of a batch."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path, PurePosixPath

import psutil
import torch as th

MAX_MEMORY_FRACTION = 0.5  # for the batches of all ranks on one machine
PROCESS_CGROUPS, CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
CGROUP_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}  # by controller: v2 and v1
REMEDY = (
    "Use fewer envs, a lower n_steps or n_episodes, or smaller observations. "
    "If episodes are very long or never end, wrap the env in gymnasium.wrappers.TimeLimit."
)


class BatchLimitError(RuntimeError):
    """A batch has exceeded a limit, and was dropped before any update."""


@cache
def get_memory_per_rank() -> int:
    """Return a rank's part of the machine's memory, or of the limit that a container or a scheduler sets."""
    limits = [psutil.virtual_memory().total]
    for line in PROCESS_CGROUPS.read_text().splitlines() if PROCESS_CGROUPS.exists() else ():
        _, controller, cgroup = line.split(":", 2)
        for directory in (path := PurePosixPath(cgroup.lstrip("/")), *path.parents):
            # The file is missing for other controllers, and holds "max" where there is no limit.
            with suppress(KeyError, OSError, ValueError):
                file = CGROUP_ROOT / controller / directory / CGROUP_LIMIT_FILES[controller]
                limits.append(int(file.read_text()))
    return min(limits) // int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def check_batch_bytes(byte_count: int) -> None:
    if byte_count > (limit := MAX_MEMORY_FRACTION * get_memory_per_rank()):
        raise BatchLimitError(
            f"The batch would take over {limit / 1e9:.3g} GB, half of the memory available to this process, "
            f"so it was dropped before any update. {REMEDY}"
        )


@contextmanager
def translate_memory_errors() -> Iterator[None]:
    """Raise a `BatchLimitError` that names the remedy in place of an out-of-memory error."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        # On a CPU, torch raises a plain RuntimeError.
        if isinstance(error, MemoryError | th.OutOfMemoryError) or "can't allocate memory" in str(error):
            message = f"Memory ran out, so the batch was dropped and the model is unchanged. {REMEDY}"
            raise BatchLimitError(message) from error
        raise
