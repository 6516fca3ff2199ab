"""The directory of a run: its name, its lock and its files."""

import csv
import io
import itertools
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from sb3_reinforce.files import open_atomically
from sb3_reinforce.runs.parsing import format_value

MODEL_FILE, CONFIG_FILE, PROGRESS_FILE, CURVE_FILE, GIF_FILE, RESULT_FILE = RUN_FILES = (
    "model.zip",
    "request.json",
    "progress.csv",
    "curve.png",
    "play.gif",
    "result.json",
)
LOCK_FILE = ".lock"
DEFAULT_ROOT = Path("runs")


def get_run_directory(path: str | os.PathLike) -> Path:
    """Return the directory of a run, from the path of that directory or of its model file."""
    path = Path(path).expanduser()
    return path.parent if path.name == MODEL_FILE else path


def get_default_directory(task: str, offset: int = 0) -> Path:
    """Return the latest of ``runs/TASK``, ``runs/TASK-2`` and so on, or the one `offset` numbers after it."""
    name = re.sub(r"[^\w.-]", "_", task)
    matches = (re.fullmatch(rf"{re.escape(name)}(?:-(\d+))?", path.name) for path in DEFAULT_ROOT.glob("*"))
    number = max((int(match[1] or 1) for match in matches if match), default=0) + offset
    return DEFAULT_ROOT / (f"{name}-{number}" if number > 1 else name)


@contextmanager
def lock_directory(task: str, directory: Path | None) -> Iterator[Path]:
    """
    Yield `directory`, or a new one for `task` under ``runs/``, locked against other processes.

    The OS releases the lock if the process dies. New directories are removed if they stay empty.
    """
    created = [
        path
        for path in ([directory, *directory.parents] if directory else [DEFAULT_ROOT])
        if not path.exists()
    ]
    if directory is None:
        created.insert(0, directory := _create_default_directory(task))
    with ExitStack() as cleanup:
        for path in reversed(created):
            cleanup.callback(_try_to_remove, path.rmdir)
        directory.mkdir(parents=True, exist_ok=True)
        try:
            cleanup.enter_context(FileLock(directory / LOCK_FILE, timeout=0))
        except Timeout:
            raise BlockingIOError(
                f"Another process is training in {directory}: stop it, or change --out"
            ) from None
        cleanup.callback(_try_to_remove, (directory / LOCK_FILE).unlink)  # Windows does so on release
        yield directory


def _try_to_remove(remove: Callable[[], None]) -> None:
    with suppress(OSError):
        remove()


def _create_default_directory(task: str) -> Path:
    # Concurrent runs may pick the same name, and mkdir succeeds for only one of them.
    for offset in itertools.count(1):
        with suppress(FileExistsError):
            (directory := get_default_directory(task, offset)).mkdir(parents=True)
            break
    return directory


def contains_run(directory: Path) -> bool:
    """Return whether `directory` contains any of a run's files."""
    return any((directory / name).exists() for name in RUN_FILES)


def list_runs(directory: Path) -> list[Path]:
    """Return `directory` if it is a run, and otherwise its subdirectories that are, in numeric order."""
    runs = [path.parent for path in directory.glob(f"*/{CONFIG_FILE}")]
    return (
        [directory]
        if (directory / CONFIG_FILE).exists()
        else sorted(runs, key=lambda run: (len(run.name), run))
    )


def write_csv(path: Path, columns: Iterable[str], rows: Iterable[dict[str, Any]]) -> None:
    """Write `rows` atomically, under a header of `columns`."""
    writer = csv.DictWriter(text := io.StringIO(), list(columns))
    writer.writeheader()
    writer.writerows(rows)
    with open_atomically(path) as file:
        file.write(text.getvalue().encode())


def write_json(path: Path, data: dict[str, Any]) -> None:
    """Write `data` atomically, with the objects that JSON lacks as `format_value` formats them."""
    with open_atomically(path) as file:
        file.write(
            json.dumps(
                data, indent=2, default=lambda value: format_value("", value), ensure_ascii=False
            ).encode()
            + b"\n"
        )
