"""Data-parallel REINFORCE on ``torch.distributed``."""

import atexit
import importlib
import io
import os
import pickle
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
import torch as th
import torch.distributed as dist
from stable_baselines3.common.logger import Logger
from torch import nn

from sb3_reinforce.ranks import Ranks, Value
from sb3_reinforce.reinforce import REINFORCE
from sb3_reinforce.rollout import vec_normalize
from sb3_reinforce.seeds import derive_seed

HEADER_BYTES = 8
MIN_MESSAGE_BYTES, MAX_MESSAGE_BYTES = 2**12, 2**18
SHARED_ATTRIBUTES = (
    "num_timesteps",
    "_n_updates",
    "ep_info_buffer",
    "ep_success_buffer",
    "info_windows",
    "_mean_episode_length",
    "_has_terminated",
)


class RankError(RuntimeError):
    """Another rank raised an error. The message is that rank's."""


def choose_backend(n_gpus: int, n_local_ranks: int) -> str:
    """Return the backend. NCCL rejects two ranks on one GPU, while gloo takes CUDA tensors too."""
    return "cpu:gloo,cuda:nccl" if n_gpus >= n_local_ranks and dist.is_nccl_available() else "gloo"


def _join_process_group() -> None:
    if "RANK" not in os.environ:
        raise RuntimeError("DistributedREINFORCE runs under torchrun: torchrun --nproc-per-node 2 script.py")
    # The first optimiser imports this module. Imported after the group exists, it holds on to the group,
    # whose threads then outlive Python and abort the process at exit.
    importlib.import_module("torch.distributed.nn")
    store, rank, world_size = next(dist.rendezvous("env://"))
    # torchrun keeps its store across restarts, with the addresses of the dead workers in it.
    store = dist.PrefixStore(f"attempt {os.environ.get('TORCHELASTIC_RESTART_COUNT')}", store)
    backend = choose_backend(th.cuda.device_count(), int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
    dist.init_process_group(backend, store=store, rank=rank, world_size=world_size)
    atexit.register(lambda: dist.is_initialized() and dist.destroy_process_group())


class TorchRanks(Ranks):
    """The ranks of the process group that the script has joined, or else of the one from torchrun."""

    def __init__(self) -> None:
        if not dist.is_initialized():
            _join_process_group()
        self.count, self.is_first = dist.get_world_size(), dist.get_rank() == 0
        # A script that has selected a GPU itself keeps it.
        if th.cuda.is_available() and "LOCAL_RANK" in os.environ and th.cuda.current_device() == 0:
            th.cuda.set_device(int(os.environ["LOCAL_RANK"]) % th.cuda.device_count())
        # Such as "cpu:gloo,cuda:nccl". A group that was joined without a backend may serve the GPU alone.
        self._devices = [entry.partition(":")[0] for entry in dist.get_backend_config().split(",")]
        self._deferred: list[tuple[Any, Callable[[list], Any]]] = []
        self._capacity = MIN_MESSAGE_BYTES

    def defer_gather(self, value: Value, callback: Callable[[list[Value]], Any]) -> None:
        self._deferred.append((value, callback))

    def flush(self) -> None:
        if self._deferred:
            deferred, self._deferred = self._deferred, []
            rows = self._exchange([value for value, _ in deferred])
            for (_, callback), values in zip(deferred, zip(*rows, strict=True), strict=True):
                callback(list(values))

    def defer_gradient_sum(self, parameters: Iterable[th.Tensor], callback: Callable[[], Any]) -> None:
        self._defer_tensor_sum([each.grad for each in parameters if each.grad is not None], callback)

    def average_buffers(self, module: nn.Module) -> None:
        buffers = {name: buffer for name, buffer in module.named_buffers() if buffer.is_floating_point()}
        learned = [buffers[name] for name in buffers and module.state_dict() if name in buffers]
        # Sorted, so that float64 statistics are joined on the CPU.
        learned.sort(key=lambda buffer: not buffer.is_cpu)
        self._defer_tensor_sum(learned, lambda: [buffer.div_(self.count) for buffer in learned])
        self.flush()

    @contextmanager
    def propagate_errors(self) -> Iterator[None]:
        try:
            yield
        except RankError:
            raise
        except Exception as error:
            self._exchange(None, f"Rank {dist.get_rank()} failed: {type(error).__name__}: {error}")
            raise
        finally:
            self._deferred = []
        self._exchange(None)

    def _defer_tensor_sum(self, tensors: list[th.Tensor], callback: Callable[[], Any]) -> None:
        """Replace each of `tensors` by its sum over the ranks, and then call `callback`."""

        def store_total(total: Any) -> None:
            parts = th.as_tensor(total).split([tensor.numel() for tensor in tensors])
            for tensor, part in zip(tensors, parts, strict=True):
                tensor.copy_(part.view(tensor.shape))
            callback()

        if not tensors:
            callback()
            return
        joined = th.cat([tensor.flatten().to(tensors[0].device) for tensor in tensors])
        if joined.is_cpu and joined.dtype != th.bfloat16 and joined.nbytes <= MAX_MESSAGE_BYTES // 2:
            self.defer_sum([joined.numpy()], store_total)
        else:
            # A reduction moves less data. The exchange before it shows that no rank has failed.
            self.gather(None)
            dist.all_reduce(joined := self._move_to_backend(joined))
            store_total(joined)

    def _exchange(self, value: Any, error: str | None = None) -> list:
        """
        Return every rank's `value`, or raise RankError if only other ranks have an `error`.

        All messages have one size, so a rank that has failed can answer whatever the others are waiting for.
        """
        payload = pickle.dumps((value, error))
        message = bytearray((len(payload).to_bytes(HEADER_BYTES) + payload)[: self._capacity])
        sent = self._move_to_backend(th.frombuffer(message.ljust(self._capacity), dtype=th.uint8))
        dist.all_gather(list(received := sent.new_empty(self.count, self._capacity)), sent)
        messages: list[Any] = [row.data for row in received.cpu().numpy()]
        size = HEADER_BYTES + max(int.from_bytes(message[:HEADER_BYTES]) for message in messages)
        if size <= self._capacity:
            payloads = [message[HEADER_BYTES:] for message in messages]
        else:
            dist.all_gather_object(payloads := [None] * self.count, payload)
            if size <= MAX_MESSAGE_BYTES:
                self._capacity = size + size // 4
        values, errors = zip(*map(pickle.loads, payloads), strict=True)
        if any(errors) and not error:
            raise RankError("\n".join(filter(None, errors)))
        return list(values)

    def _move_to_backend(self, tensor: th.Tensor) -> th.Tensor:
        return tensor if tensor.device.type in self._devices else tensor.to(self._devices[0])


class DistributedREINFORCE(REINFORCE):
    """
    `REINFORCE` under ``torchrun``, with the same arguments. Each rank plays whole episodes on its own envs,
    and all of them take the gradient step of the joint batch, whose B is the sum of theirs.
    """

    ranks: TorchRanks

    def _setup_model(self) -> None:
        self.ranks = TorchRanks()
        super()._setup_model()

    def set_random_seed(self, seed: int | None = None) -> None:
        super().set_random_seed(
            seed if seed is None or self.ranks.is_first else derive_seed(seed, dist.get_rank())
        )

    def learn(self, *args: Any, **kwargs: Any) -> Self:
        with self.ranks.propagate_errors():
            if not self.ranks.is_first:
                self.set_logger(Logger(folder=None, output_formats=[]))
            if self.seed is None:
                # Ranks that the script has seeded alike would play the same episodes.
                self.set_random_seed(int(np.random.randint(2**31)))
            self._broadcast_state()
            # Before the envs are reset, since their first observations count as new samples.
            self._shared_statistics = vec_normalize.copy_statistics(self.get_vec_normalize_env())
            return super().learn(*args, **kwargs)

    def collect_rollouts(self, *args: Any, **kwargs: Any) -> bool:
        is_complete = super().collect_rollouts(*args, **kwargs)
        if local := vec_normalize.get_statistics(self.get_vec_normalize_env()):
            self.ranks.defer_gather(local, self._merge_vec_normalize)
        if not is_complete:
            self.ranks.flush()
        return is_complete

    def _merge_vec_normalize(self, rank_statistics: list) -> None:
        vec_normalize.merge_ranks(
            env := self.get_vec_normalize_env(), self._shared_statistics, rank_statistics
        )
        self._shared_statistics = vec_normalize.copy_statistics(env)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_shared_statistics"]

    def _broadcast_state(self) -> None:
        """Copy rank 0's state: the ranks may have been built separately, or stopped at different steps."""
        statistics = vec_normalize.get_statistics(self.get_vec_normalize_env())
        state = None
        if self.ranks.is_first:
            th.save(self.get_parameters(), file := io.BytesIO())
            state = file.getvalue(), {name: getattr(self, name) for name in SHARED_ATTRIBUTES}, statistics
        if (first := self.ranks.gather(state)[0]) and not self.ranks.is_first:
            self.set_parameters(th.load(io.BytesIO(first[0]), map_location="cpu"))
            vars(self).update(first[1])
            vec_normalize.set_statistics(self.get_vec_normalize_env(), first[2])
