"""How FSx turns an object into a file and back. It shares no code with `hp data`, which it is there to check.

A read cannot be intercepted without a mount, so an imported file holds its content at once and is only marked as
released. The mark names the access time, which the first read moves. `lfs` reads the same extended attribute.
"""

import fcntl
import hashlib
import io
import json
import os
import shutil
import signal
import stat
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

USER_AGENT = "aws-fsx-lustre"
HSM_ATTRIBUTE = "user.hsm"


def walk(root: Path) -> Iterator[tuple[str, os.stat_result]]:
    """Files, directories and symlinks: all that FSx exports."""
    folders = [""]
    while folders:
        folder = folders.pop()
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(root / folder) as entries:
            for entry in entries:
                with suppress(FileNotFoundError):
                    status = entry.stat(follow_symlinks=False)
                    if stat.S_ISDIR(status.st_mode):
                        folders.append(f"{folder}{entry.name}/")
                        yield folders[-1], status
                    elif stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
                        yield folder + entry.name, status


def place(root: Path, path: str) -> Path:
    parts = path.removesuffix("/").split("/") if path else []
    if any(part in ("", ".", "..") or len(part.encode()) > 255 for part in parts):
        raise ValueError("not a POSIX path")
    found = root.joinpath(*parts)
    if found.parent.resolve() != found.parent:
        raise ValueError("a parent is a symlink")  # which on this side of the mount would lead out of the sandbox
    return found


def exists(file: Path, path: str) -> bool:
    return os.path.lexists(file) and stat.S_ISDIR(file.lstat().st_mode) == path.endswith("/")


def ownership(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_mode, status.st_uid, status.st_gid


def make_parents(root: Path, file: Path) -> Iterator[str]:
    for parent in reversed(file.relative_to(root).parents):
        if not (root / parent).exists():
            (root / parent).mkdir()
            _apply(root / parent, {})
            yield f"{parent}/"


def remove(file: Path) -> None:
    if file.is_symlink() or not file.is_dir():
        file.unlink(missing_ok=True)
    elif not any(file.iterdir()):
        file.rmdir()


def create(file: Path, directory: bool, headers: Mapping[str, str], body: Any, staging: Path) -> str:
    """Put an object in its place, over whatever is there, and return its content's digest."""
    if directory:
        if file.is_symlink():
            raise ValueError("a symlink has that name")
        file.mkdir(exist_ok=True)
        _apply(file, headers)
        return digest(io.BytesIO())
    draft = staging / uuid.uuid4().hex
    try:
        if stat.S_ISLNK(int(headers.get("file-permissions", "0"), 8)):
            draft.symlink_to(os.fsdecode(body.read()))
        else:
            with draft.open("wb") as output:
                shutil.copyfileobj(body, output)
        with closed_content(draft) as (_, content):
            found = digest(content)
        _apply(draft, headers)
        mark_archived(draft, draft.lstat(), draft.lstat().st_atime_ns)
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)
    return found


def _apply(file: Path, headers: Mapping[str, str]) -> None:
    with suppress(PermissionError):  # only root can give files away
        os.lchown(file, int(headers.get("file-owner", 0)), int(headers.get("file-group", 0)))
    if not file.is_symlink():
        file.chmod(int(headers.get("file-permissions", "755"), 8) & 0o7777 & ~stat.S_ISUID)
    modified = _nanoseconds(headers.get("file-mtime"))
    # Only an access time that is not in the future is sure to move at the next read.
    accessed = min(_nanoseconds(headers.get("file-atime")), time.time_ns() - 10**9)
    os.utime(file, ns=(accessed, modified), follow_symlinks=False)


def _nanoseconds(text: str | None) -> int:
    if text is None:
        return time.time_ns()
    return int(text.removesuffix("ns")) if text.endswith("ns") else min(int(text) * 10**6, 2**63 - 1)


def metadata(status: os.stat_result) -> dict[str, str]:
    return {
        "user-agent": USER_AGENT,
        "file-permissions": f"{status.st_mode & ~stat.S_ISUID:07o}",
        "file-owner": str(status.st_uid),
        "file-group": str(status.st_gid),
        "file-mtime": f"{status.st_mtime_ns}ns",
        "file-atime": f"{status.st_atime_ns}ns",
    }


@contextmanager
def closed_content(file: Path) -> Iterator[tuple[os.stat_result, Any]]:
    """The body of the file's object, or None while some process has the file open for writing."""
    status = file.lstat()
    if not stat.S_ISREG(status.st_mode):
        yield status, io.BytesIO(os.fsencode(os.readlink(file)) if stat.S_ISLNK(status.st_mode) else b"")
        return
    with open(os.open(file, os.O_RDONLY | os.O_NOFOLLOW | os.O_NOATIME), "rb") as content:
        yield status, None if _has_writer(content.fileno()) else content


def _has_writer(descriptor: int) -> bool:
    fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)  # a broken lease would otherwise end us with SIGIO
    try:
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except BlockingIOError:
        return True
    fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    return False


def digest(content: Any) -> str:
    found = hashlib.file_digest(content, "sha1").hexdigest()
    content.seek(0)
    return found


def hsm(file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(os.getxattr(file, HSM_ATTRIBUTE, follow_symlinks=False)))
    except OSError:
        return {}


def update_hsm(file: Path, **changes: Any) -> None:
    os.setxattr(file, HSM_ATTRIBUTE, json.dumps(hsm(file) | changes).encode(), follow_symlinks=False)


def mark_archived(file: Path, status: os.stat_result, released_at: int | None) -> None:
    if stat.S_ISREG(status.st_mode):
        # With the inode, a copy that `cp -a` gave this attribute is not taken for archived.
        update_hsm(file, inode=status.st_ino, version=[status.st_size, status.st_mtime_ns], released_at=released_at)
