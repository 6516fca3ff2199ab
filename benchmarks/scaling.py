"""Two ranks against one. Run as a script under torchrun, it is one such measurement."""

import subprocess
import sys
from functools import partial

import torch.distributed as dist

from benchmarks.harness import measure_seconds, print_comparison, print_header
from sb3_reinforce import DistributedREINFORCE
from sb3_reinforce.runs.hardware import use_one_thread
from sb3_reinforce.runs.tasks import build_model, customize_preset, find_preset

STEPS_PER_RANK = 60_000


def measure_steps_per_second(ranks):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    command = [*torchrun, f"--nproc-per-node={ranks}", "-m", "benchmarks.scaling"]
    return float(subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.split()[-1])


def benchmark_two_ranks():
    print_header("Steps/s while learning", "two ranks", "one rank", "ratio")
    print_comparison(
        "the Hopper-v5 preset",
        partial(measure_steps_per_second, 2),
        partial(measure_steps_per_second, 1),
        rounds=3,
        warm_up=False,
    )


if __name__ == "__main__":
    use_one_thread()
    model = build_model(
        customize_preset(find_preset("Hopper-v5"), seed=0, device="cpu"), DistributedREINFORCE
    ).learn(1)
    elapsed = measure_seconds(lambda: model.learn(STEPS_PER_RANK * dist.get_world_size()))
    if dist.get_rank() == 0:
        print(model.num_timesteps / elapsed)
