"""Commands, files and waiting on the node."""

import os
import shlex
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

PATIENCE = 600  # seconds; a failed script rolls back a create that has been paid for


class StepError(Exception):
    """A one-line cause, and the output that shows it."""

    def __init__(self, cause: str, output: str = "") -> None:
        super().__init__(cause)
        self.output = output


def run(argv: Sequence[str | Path], *, stdin: str = "", timeout: float = PATIENCE) -> str:
    """A command's standard output. Secrets go in `stdin`, since every user can see the arguments."""
    command = shlex.join(map(str, argv))
    try:
        done = subprocess.run(argv, input=stdin, capture_output=True, text=True, errors="replace", timeout=timeout)
    except FileNotFoundError:
        raise StepError(f"this node's image has no `{argv[0]}`") from None
    except subprocess.TimeoutExpired:
        raise StepError(f"`{command}` did not end within {timeout:.0f} s") from None
    if done.returncode:
        raise StepError(f"`{command}` exited with status {done.returncode}", done.stdout + done.stderr)
    return done.stdout


def succeeds(argv: Sequence[str | Path]) -> bool:
    try:
        run(argv)
    except StepError:
        return False
    return True


def wait_for(what: str, attempt: Callable[[], T], seconds: float = PATIENCE) -> T:
    """Repeat an attempt until it does not raise, pausing a tenth of the time waited so far."""
    start = time.monotonic()
    while True:
        try:
            return attempt()
        except (StepError, OSError) as error:
            waited = time.monotonic() - start
            if waited >= seconds:
                cause = f"waited {seconds:.0f} s for {what}: {error}"
                raise StepError(cause, getattr(error, "output", "")) from None
        time.sleep(min(max(waited / 10, 0.05), 5))


def read_file(path: Path) -> str:
    """A file's text; empty when there is no such file."""
    try:
        return path.read_text(encoding="utf-8", errors="surrogateescape")
    except FileNotFoundError:
        return ""


def write_file(path: Path, content: str | bytes, mode: int = 0o644, owner: str | None = None) -> bool:
    """Put a file in place all at once, with its mode and owner already set. Returns whether it changed.

    Without an `owner`, a file that is replaced keeps the one that it had.
    """
    data = content.encode(errors="surrogateescape") if isinstance(content, str) else content
    path = path.resolve()
    old = path.stat() if path.exists() else None
    if old and old.st_mode & 0o7777 == mode and path.read_bytes() == data:
        return False
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    with open(descriptor, "wb") as file:
        file.write(data)
    if owner:
        shutil.chown(draft, owner, owner)
    elif old:
        os.chown(draft, old.st_uid, old.st_gid)
    os.chmod(draft, mode)
    os.replace(draft, path)
    return True
