"""Files that others may be reading, or that may have gone."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

DRAFT = re.compile(r"\.hp-partial-([0-9]{1,9})-[0-9a-f]{16}")  # with the id of the process that made it


@contextmanager
def replacing(path: str | Path, overwrite: bool = True, draft: str = "") -> Iterator[str]:
    """Yield the name of a draft to make, which then takes the path all at once, or is removed if the block fails.

    Without `overwrite`, FileExistsError is raised if the path is taken, however lately.
    """
    draft = draft or os.path.join(os.path.dirname(path), f".hp-partial-{os.getpid()}-{os.urandom(8).hex()}")
    try:
        yield draft
        if overwrite:
            os.replace(draft, path)
        else:
            os.link(draft, path, follow_symlinks=False)
            os.unlink(draft)
    except BaseException as error:
        with suppress(OSError):
            os.unlink(draft)
        if isinstance(error, OSError) and error.errno and error.filename in (None, draft):
            error.filename = str(path)
        raise


def create(path: str, mode: int) -> BinaryIO:
    """A new file that never has a wider mode, and is never someone else's."""
    return open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb")


def write_file(path: Path, content: str | bytes, mode: int | None = None, overwrite: bool = True) -> None:
    """Readers see the old content or the new. Without `mode`, a file keeps its own, and a new one is private.

    A symlink is replaced: to write through it, resolve the path first.
    """
    with replacing(path, overwrite) as draft, create(draft, mode or 0o600) as file:
        file.write(content.encode(errors="surrogateescape") if isinstance(content, str) else content)
        if mode is None and path.exists():
            os.fchmod(file.fileno(), path.stat().st_mode)


def read_file(path: Path) -> str:
    """A file's text; empty when there is no such file."""
    try:
        return path.read_text(encoding="utf-8", errors="surrogateescape")
    except FileNotFoundError:
        return ""


def status_of(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None


def write_all(descriptor: int, data: bytes, offset: int = 0) -> None:
    rest = memoryview(data)
    while rest:
        written = os.pwrite(descriptor, rest, offset)
        rest, offset = rest[written:], offset + written
