"""Running the command line and torchrun as users do."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

COMMAND = [sys.executable, "-m", "sb3_reinforce"]
PROGRAMS = Path(__file__).parent / "programs"
TIMEOUT = 180


def skip_on_windows(reason):
    if sys.platform == "win32":
        pytest.skip(reason)


def make_torchrun_command(*options):
    skip_on_windows("torchrun's store needs libuv, which torch's Windows builds lack")
    return [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
        *options,
    ]


@contextmanager
def start_process(arguments, directory):
    search_path = filter(None, [*map(str, Path(__file__).parents[:2]), os.environ.get("PYTHONPATH")])
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(search_path)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(list(map(str, arguments)), cwd=directory, env=environment, **pipes) as process:
        try:
            yield process
        finally:
            process.terminate()


def run_process(arguments, directory, succeeds=True):
    with start_process(arguments, directory) as process:
        output = process.communicate(timeout=TIMEOUT)[0]
    assert (process.returncode == 0) == succeeds, output
    return output


def wait_until(condition, process):
    skip_on_windows("the test goes on to send a POSIX signal")
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        assert process.poll() is None, process.stdout.read()
        assert time.monotonic() < deadline
        time.sleep(0.01)
