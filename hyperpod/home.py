"""Our files on the user's machine, which several `hp` processes may share."""

import fcntl
import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from hyperpod.files import write_file

_VERSION = 1


def home() -> Path:
    """Keys, caches and SSH entries: private to the user."""
    folder = Path(os.environ.get("HP_HOME") or "~/.hyperpod").expanduser().absolute()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:10]


def folder(*parts: str) -> Path:
    path = home().joinpath(*parts)
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    return path


@contextmanager
def locked(name: str) -> Iterator[None]:
    """Not filelock: importing it would add a tenth to the time of a login."""
    with (folder("locks") / name).open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


class Cache:
    """Answers that are slow to get and seldom change. Losing them costs only time."""

    def __init__(self, name: str) -> None:
        self._name = f"{name}.json"

    def read(self) -> dict[str, Any]:
        with suppress(OSError, ValueError, KeyError, TypeError):
            record = json.loads((folder("cache") / self._name).read_bytes())
            if record["version"] == _VERSION:
                return dict(record["entries"])
        return {}

    def add(self, entries: dict[str, Any]) -> None:
        self.write(self.read() | entries)

    def write(self, entries: dict[str, Any]) -> None:
        with suppress(OSError):
            write_file(folder("cache") / self._name, json.dumps({"version": _VERSION, "entries": entries}))
