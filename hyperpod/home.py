"""Where our files live on the user's machine."""

import fcntl
import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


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
