"""The files on this machine that several `hp` processes share."""

import fcntl
import hashlib
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hyperpod.errors import HyperPodError
from hyperpod.home import home

# A socket's path holds 103 bytes on macOS; its name takes 24, and ssh adds 17 while it makes one.
_LONGEST_SOCKET_FOLDER = 103 - 24 - 17


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:10]


def folder(*parts: str) -> Path:
    path = home().joinpath(*parts)
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    return path


def socket_folder() -> Path:
    if len(os.fsencode(home() / "sockets")) <= _LONGEST_SOCKET_FOLDER and "$" not in str(home()):
        return folder("sockets")
    path = Path(f"/tmp/hyperpod-{os.getuid()}")
    path.mkdir(mode=0o700, exist_ok=True)
    status = path.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise HyperPodError(f"{path} is not a private folder of yours", "remove it, or set HP_HOME to a short path")
    return path


@contextmanager
def locked(name: str) -> Iterator[None]:
    """Not filelock: importing it would add a tenth to the time of a login."""
    with (folder("locks") / name).open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
