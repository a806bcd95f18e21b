"""Configuration files and waiting, as the steps need them."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from hyperpod.errors import HyperPodError
from hyperpod.files import create, replacing
from hyperpod.waiting import is_a, pauses, retry

T = TypeVar("T")
PATIENCE = 600  # seconds; a failed script rolls back a create that has been paid for


def wait_for(what: str, attempt: Callable[[], T], seconds: float = PATIENCE) -> T:
    try:
        return retry(attempt, pauses(seconds, longest=5, shortest=0.05), is_a(HyperPodError, OSError))
    except (HyperPodError, OSError) as error:
        cause = f"waited {seconds:.0f} s for {what}: {error}"
        raise HyperPodError(cause, output=getattr(error, "output", "")) from None


def ensure_file(path: Path, content: str | bytes, mode: int = 0o644, owner: str | None = None) -> bool:
    """Returns whether the file had to change. Without an `owner`, one that is replaced keeps its own."""
    data = content.encode(errors="surrogateescape") if isinstance(content, str) else content
    path = path.resolve()
    old = path.stat() if path.exists() else None
    if old and old.st_mode & 0o7777 == mode and path.read_bytes() == data:
        return False
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as draft, create(draft, 0o600) as file:
        file.write(data)
        if owner:
            shutil.chown(draft, owner, owner)
        elif old:
            os.chown(draft, old.st_uid, old.st_gid)
        os.chmod(draft, mode)
    return True
