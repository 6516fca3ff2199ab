"""``sb3-reinforce compare``."""

import sys
from pathlib import Path

from sb3_reinforce.runs.comparison import compare_runs


def run_command(directories: list[Path], out: Path) -> None:
    """Print the table of the runs in `directories`, and plot their curves to `out`."""
    print(compare_runs(directories, out.expanduser()))
    print(f"Wrote {out}", file=sys.stderr)
