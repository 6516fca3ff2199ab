"""The command line, ``sb3-reinforce``."""

import argparse
import math
import pkgutil
import signal
import sys
from importlib.metadata import version
from pathlib import Path

import gymnasium as gym

from sb3_reinforce.checks import check_integer, check_number
from sb3_reinforce.distributed import RankError
from sb3_reinforce.memory import BatchLimitError
from sb3_reinforce.presets import PRESETS
from sb3_reinforce.runs.parsing import parse_count, parse_value

# Errors that the user can fix. They are printed as one message, unless --traceback is given.
REPORTED_ERRORS = (
    ValueError,
    TypeError,
    OSError,
    ImportError,
    BatchLimitError,
    RankError,
    gym.error.Error,
)


def main(argv: list[str] | None = None) -> None:
    """
    Run the command line. A reported error raises SystemExit with its message.

    :param argv: The arguments after the program's name; by default those of the process
    """
    arguments = vars(make_parser().parse_args(argv))
    command, traceback = arguments.pop("command"), arguments.pop("traceback", False)
    sys.path.append(str(Path.cwd()))  # for ids such as my_package:MyEnv-v0
    try:
        # Imported on demand, since matplotlib and RL Zoo are slow to load.
        pkgutil.resolve_name(f"{__name__}.{command}:run_command")(**arguments)
    except REPORTED_ERRORS as error:
        if traceback:
            raise
        sys.exit(f"sb3-reinforce: {error}")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


def make_parser() -> argparse.ArgumentParser:
    """Return the parser of all commands."""
    parser = argparse.ArgumentParser(prog="sb3-reinforce", description="REINFORCE for Stable-Baselines3.")
    commands = parser.add_subparsers(dest="command", required=True)

    train = commands.add_parser("train", help="train an agent, evaluate it, and write its curve and a GIF")
    train.add_argument("task", metavar="TASK", help=f"any Gymnasium id, or a preset: {', '.join(PRESETS)}")
    train.add_argument(
        "--steps", type=parse_positive_count, help="env steps to train for (default: the preset's)"
    )
    train.add_argument(
        "--target-score",
        type=parse_score,
        metavar="SCORE",
        help="once training reaches this score, end the run early with a learning-rate decay",
    )
    train.add_argument("--seed", type=int, help="default: 0")
    train.add_argument("--seeds", type=int, nargs="+", metavar="SEED", help="make a run for each, under DIR")
    train.add_argument(
        "--jobs", type=parse_positive_count, help="seeds that train in parallel (default: one for each core)"
    )
    train.add_argument("--out", type=Path, metavar="DIR", help="default: a new directory under runs/")
    train.add_argument("--resume", action="store_true", help="continue the run in DIR, or TASK's latest")
    train.add_argument(
        "--set",
        dest="overrides",
        type=parse_assignment,
        nargs="+",
        action="extend",
        default=[],
        metavar="NAME=VALUE",
        help="a parameter of the algorithm, n_envs, env.NAME or policy.NAME",
    )

    enjoy = commands.add_parser("enjoy", help="evaluate a trained agent on new episodes, and record a GIF")
    enjoy.add_argument("directory", type=Path, metavar="DIR", help="the directory of a run")
    enjoy.add_argument("--episodes", type=parse_positive_count, default=20, help="default: 20")
    enjoy.add_argument("--seed", type=int, help="default: a random seed")
    enjoy.add_argument("--window", action="store_true", help="play in a window, at the env's own speed")

    for command in (train, enjoy):
        command.add_argument("--device", help="cpu, cuda, ... (default: a GPU, unless the network is small)")
        command.add_argument(
            "--greedy",
            action=argparse.BooleanOptionalAction,
            help="evaluate the most likely actions, instead of sampled ones (default: the preset's)",
        )

    compare = commands.add_parser("compare", help="plot runs' mean curves, and tabulate their final scores")
    compare.add_argument(
        "directories", type=Path, nargs="+", metavar="DIR", help="a run, or a directory of seeds"
    )
    compare.add_argument(
        "--out", type=Path, default=Path("comparison.png"), metavar="IMAGE", help="default: comparison.png"
    )

    figures = commands.add_parser("figures", help="plot the figures of Sutton and Barto's chapter 13")
    figures.add_argument(
        "--runs", type=parse_positive_count, default=100, help="runs for each curve (default: 100)"
    )
    figures.add_argument("--seed", type=int, default=0, help="default: 0")
    figures.add_argument("--out", type=Path, default=Path("figures"), metavar="DIR", help="default: figures/")

    for command in (parser, train):
        command.add_argument(
            "--version", action="version", version=f"sb3-reinforce {version('sb3-reinforce')}"
        )
    for command in (train, enjoy, compare, figures):
        command.add_argument("--traceback", action="store_true", help="show where an error was raised")

    zoo = commands.add_parser("zoo", help="run a script of RL Zoo, with --algo reinforce registered")
    zoo.add_argument("script", choices=["train", "enjoy"], help="the script of RL Zoo")
    zoo.add_argument("arguments", nargs=argparse.REMAINDER, help="the script's arguments, including --help")
    return parser


def parse_positive_count(text: str) -> int:
    """Return the positive integer in `text`."""
    try:
        return check_integer("the value", parse_count(text))
    except ValueError as error:
        raise argparse.ArgumentTypeError(error) from None


def parse_score(text: str) -> float:
    """Return the finite number in `text`."""
    try:
        return check_number("the score", parse_value("", text), low=-math.inf)
    except (ValueError, TypeError) as error:
        raise argparse.ArgumentTypeError(error) from None


def parse_assignment(text: str) -> tuple[str, str]:
    """Return the name and the value in ``NAME=VALUE``."""
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form NAME=VALUE")
    return name.strip(), value.strip()
