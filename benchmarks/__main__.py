import argparse
import os
import platform
import warnings
from importlib.metadata import version

from benchmarks import atari, devices, memory, scaling, speed, vector_envs, wide
from sb3_reinforce.runs.hardware import use_one_thread

SUITES = {
    "cartpole": speed.benchmark_cartpole,
    "spaces": speed.benchmark_spaces,
    "contrib": speed.benchmark_contrib,
    "pointer": speed.benchmark_pointer_policy,
    "vector": vector_envs.benchmark_vector_envs,
    "idling": speed.benchmark_inactive_envs,
    "solve": speed.benchmark_time_to_solve,
    "pong": atari.benchmark_pong,
    "atari": atari.benchmark_breakout,
    "wide": wide.benchmark_training,
    "calls": wide.benchmark_calls,
    "memory": memory.benchmark_peak_memory,
    "soak": memory.benchmark_long_run,
    "scaling": scaling.benchmark_two_ranks,
    "gpu": devices.benchmark_gpu,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description="Time REINFORCE and its peers in one run. Run nothing else meanwhile."
    )
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"default: all of {', '.join(SUITES)}")
    names = parser.parse_args().suites or list(SUITES)
    if unknown := set(names) - SUITES.keys():
        parser.error(f"unknown suite: {', '.join(unknown)}")
    warnings.simplefilter("ignore")
    use_one_thread()
    versions = ", ".join(
        f"{name} {version(name)}" for name in ("torch", "stable-baselines3", "gymnasium", "ale-py")
    )
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}, {versions}")
    for name in names:
        print(f"\n## {name}\n")
        SUITES[name]()
