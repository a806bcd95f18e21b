"""Reading the file system, where each call may be a round trip to a server, and what is left out of a save.

When in doubt a file is saved: only known secrets and known caches are listed.
"""

from __future__ import annotations

import filecmp
import json
import os
import re
import stat
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice

from hyperpod.files import status_of

DRAFT_PREFIX = ".hp-restoring-"
SKELETONS = ("/etc/skel", "/home/ubuntu")
SECRET_LIMIT = 32 * 1024  # no key or token is longer

_SECRETS = r"""
    \.hyperpod/secrets/ | \.aws/(credentials|sso/cache/|cli/cache/|login/cache/) | \.gnupg/ | \.kube/config
    | \.(netrc|git-credentials|pypirc|pgpass|s3cfg) | \.docker/config\.json | \.kaggle/kaggle\.json
    | \.config/(enroot/\.credentials|gh/hosts\.yml|gcloud/|rclone/rclone\.conf)
    | \.?huggingface/(token|stored_tokens)
    | \.ssh/authorized_keys  # a restore must not let back in someone who was shut out
    | \.ssh/id_[^/]*\.pub  # without its private half, it would only keep a new pair from being made
"""
_CACHES = rf"""
    __pycache__/[^/]*\.pyc | \.cache/(pip|uv|hyperpod-kit|fontconfig|matplotlib|torch_extensions)/
    | \.cache/huggingface/(hub/(models|datasets)--[^/]*/blobs|hub/\.locks|xet)/
    | \.ssh/hyperpod-kit_known_hosts  # the next cluster's nodes have other keys at the same addresses
    | \.triton/cache/ | \.nv/ComputeCache/ | \.npm/_cacache/ | (\.conda|(ana|mini)conda3|miniforge3)/pkgs/
    | \.(vscode|cursor)-server/(bin|cli|extensions|data/logs)/ | {re.escape(DRAFT_PREFIX)}[0-9a-f]{{16}}
"""
_LEFT_OUT = re.compile(rf"(?:^|/)(?:(?P<secret>{_SECRETS})|(?P<cache>{_CACHES}))\Z", re.VERBOSE)
_IMAGE = re.compile(r"(images/[^/]+)\.(sqsh|json)")
_SECRET_CONTENT = re.compile(
    rb"\s*(-----BEGIN [A-Z ]*PRIVATE KEY( BLOCK)?-----|PuTTY-User-Key-File-|hf_[A-Za-z]{30,}\s*\Z)"
)
LOOK_AHEAD = 32


def left_out_as(root: str, path: str) -> str | None:
    """The reason, "secret" or "cache", if there is one. It is asked of a folder before anything in it."""
    if image := _IMAGE.fullmatch(path):
        return "cache" if _came_from_a_registry(f"{root}/{image[1]}") else None
    match = _LEFT_OUT.search(path)
    return match.lastgroup if match else None


def _came_from_a_registry(image: str) -> bool:
    """Then a note beside it gives its size. Any other image, or one written over since, is someone's work."""
    try:
        with open(f"{image}.json", "rb") as note:
            return bool(json.load(note)["size"] == os.path.getsize(f"{image}.sqsh"))
    except (OSError, ValueError, LookupError, TypeError):
        return False


def is_secret(content: bytes) -> bool:
    return len(content) <= SECRET_LIMIT and bool(_SECRET_CONTENT.match(content))


def is_skeleton(file: str) -> bool:
    """A start-up file as every new home gets it. It must not take the place of an edited one that was saved."""
    name = os.path.basename(file)
    models = [f"{skeleton}/{name}" for skeleton in SKELETONS if name in (".bashrc", ".profile", ".bash_logout")]
    return any(os.path.isfile(model) and filecmp.cmp(model, file, shallow=False) for model in models)


class Changed(Exception):
    """The file is no longer as it was a moment ago."""


def _children(root: str, folder: str) -> list[str]:
    try:
        with os.scandir(f"{root}/{folder}") as entries:
            names = [f"{folder}{e.name}/" if e.is_dir(follow_symlinks=False) else folder + e.name for e in entries]
    except (FileNotFoundError, NotADirectoryError):
        return []
    return sorted(names)


def walk(
    root: str, start: str = "", left_out: Callable[[str, str], str | None] = left_out_as
) -> Iterator[tuple[str, str | None]]:
    """Every path in the order of S3's listings, with the reason if it is left out. An unreadable folder raises."""
    with ThreadPoolExecutor(LOOK_AHEAD) as readers:

        def level(listing: Future[list[str]]) -> Iterator[tuple[str, str | None, Future[list[str]] | None]]:
            children = [(path, left_out(root, path)) for path in listing.result()]
            folders = (path for path, reason in children if path.endswith("/") and not reason)
            ahead = {path: readers.submit(_children, root, path) for path in islice(folders, LOOK_AHEAD)}
            for path, reason in children:
                if inner := ahead.pop(path, None):
                    ahead.update({later: readers.submit(_children, root, later) for later in islice(folders, 1)})
                yield path, reason, inner

        levels = [level(readers.submit(_children, root, start))]
        while levels:
            for path, reason, inner in levels[-1]:
                yield path, reason
                if inner:
                    levels.append(level(inner))
                    break
            else:
                levels.pop()


def current_status(root: str, path: str) -> os.stat_result:
    status = status_of(f"{root}/{path}".rstrip("/"))
    if status is None or stat.S_ISDIR(status.st_mode) != path.endswith("/"):
        raise Changed
    return status


def size_of(status: os.stat_result) -> int:
    return 0 if stat.S_ISDIR(status.st_mode) else status.st_size


def holds_data(status: os.stat_result) -> bool:
    return stat.S_IFMT(status.st_mode) in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)


def fingerprint(s: os.stat_result) -> str:
    return f"{s.st_ino} {s.st_size} {s.st_mtime_ns} {s.st_ctime_ns} {s.st_mode} {s.st_uid} {s.st_gid}"


def let_settle(status: os.stat_result) -> None:
    """Lustre's times count whole seconds, so a write in the second of the last one would not show. Outwait it."""
    tick = 2 if status.st_mtime_ns % 10**9 == 0 else 0.02
    if stat.S_ISREG(status.st_mode) and -tick < (age := time.time() - status.st_mtime) < tick:
        time.sleep(tick - age)


class Content:
    """The body of a path's object: a file's bytes, a symlink's target, or for a folder nothing."""

    def __init__(self, file: str, status: os.stat_result) -> None:
        self.size, self._whole, self._descriptor = size_of(status), b"", -1
        try:
            if stat.S_ISLNK(status.st_mode):
                self._whole = os.readlink(os.fsencode(file))
            elif stat.S_ISREG(status.st_mode):
                # Whatever has taken the file's place meanwhile must not lead root elsewhere, or block it.
                self._descriptor = os.open(file, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
                os.set_blocking(self._descriptor, True)  # Lustre then waits for a file that is still in S3
        except FileNotFoundError:
            raise Changed from None

    def read(self, offset: int, size: int) -> bytes:
        data = os.pread(self._descriptor, size, offset) if self._descriptor >= 0 else self._whole
        if len(data) != size:
            raise Changed
        return data

    def close(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)
