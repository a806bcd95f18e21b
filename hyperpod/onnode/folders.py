"""The folders that we keep on the cluster."""

from __future__ import annotations

import os
import pwd
from pathlib import Path

from hyperpod.names import MOUNT

SHARED = Path(MOUNT)


def user() -> str:
    return pwd.getpwuid(os.getuid()).pw_name


def shared_home() -> Path:
    """A folder of this user's that every node sees. On a cluster that we did not set up, the home may be local."""
    home = Path.home().resolve()
    return home if SHARED in home.parents or home.stat().st_dev != os.stat("/").st_dev else SHARED / user()


def private_folder() -> Path:
    return shared_home() / ".hyperpod"


def secrets_folder() -> Path:
    return private_folder() / "secrets"


def nearest_existing(folder: Path) -> Path:
    return next(path for path in (folder, *folder.parents) if path.exists())


def can_create(folder: Path) -> bool:
    return os.access(nearest_existing(folder), os.W_OK | os.X_OK)
