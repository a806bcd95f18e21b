"""Append-only files of JSON lines: each user's history of submissions, and each run's events."""

from __future__ import annotations

import fcntl
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from hyperpod.onnode.folders import private_folder

VERSION = 1
EVENTS = "events.jsonl"
RECEIPT = "run.json"  # what one submission queued


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    with open(folder / EVENTS, "ab") as file:
        # Lustre can be mounted without locks. Its appends are atomic even so, and all else is derived from them.
        with suppress(OSError):
            fcntl.flock(file, fcntl.LOCK_EX)
        yield


def append(path: Path, entries: Iterable[dict[str, Any]]) -> None:
    with open(path, "ab", buffering=0) as file:
        file.write("".join(json.dumps({"version": VERSION, **entry}) + "\n" for entry in entries).encode())


def newest_first(path: Path, holding: str = "") -> Iterator[dict[str, Any]]:
    """The entries whose text has `holding` in it. A line that a crash cut short is passed over."""
    try:
        lines = path.read_text(errors="replace").splitlines()
    except FileNotFoundError:
        return
    for line in reversed(lines):
        if holding in line:
            with suppress(ValueError):
                # A cut line has no end, so the next entry shares it.
                yield json.loads(line[line.rindex('{"version"') :])


def history_file() -> Path:
    return private_folder() / "jobs.jsonl"


def submitted(job: str) -> dict[str, Any] | None:
    """What we noted when we submitted this job, or the array of which it is a task."""
    return next(newest_first(history_file(), f'"id": "{job.partition("_")[0]}"'), None)
