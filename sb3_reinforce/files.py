"""Atomic file writes: a killed process or a full disk leaves the previous file intact."""

import io
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PARTIAL_SUFFIX = ".sb3-reinforce-partial"


@contextmanager
def open_atomically(path: Path) -> Iterator[io.BytesIO]:
    """Yield a binary file that replaces `path` once it is complete."""
    # Buffered in memory, since torch and zipfile each hide a failed write behind an error of their own.
    yield (content := io.BytesIO())
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    partial_path = path.with_name(f".{secrets.token_hex(8)}{PARTIAL_SUFFIX}")
    try:
        with add_path_to_errors(path), partial_path.open("xb") as file:
            if path.exists():
                partial_path.chmod(path.stat().st_mode)
            file.write(content.getbuffer())
            file.flush()
            os.fsync(file.fileno())
        partial_path.replace(path)
    finally:
        partial_path.unlink(missing_ok=True)


@contextmanager
def add_path_to_errors(path: Path) -> Iterator[None]:
    """Add `path` to the OSError of a failed write, which names no file by itself."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None


def remove_partial_files(directory: Path) -> None:
    """Delete the temporary files that a process left when it was killed during a write."""
    for path in directory.glob(f".*{PARTIAL_SUFFIX}"):
        path.unlink()
