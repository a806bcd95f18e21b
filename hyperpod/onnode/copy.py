"""Both ends of `hp cp`: what is copied is a tar, cut into parts that can travel side by side.

A member's name is the number of its source, then its path below that. Its time is in nanoseconds, for which GNU's
header has room. A part travels as a ticket, which holds either its bytes or the place in S3 where they are.
"""

from __future__ import annotations

import base64
import glob
import hashlib
import http.client
import io
import os
import shutil
import stat
import tarfile
import urllib.error
import urllib.request
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, repeat
from typing import IO, NamedTuple

from hyperpod.errors import HyperPodError
from hyperpod.files import create, replacing
from hyperpod.onnode.channel import emit, fed
from hyperpod.onnode.save.tree import holds_data
from hyperpod.portable.batches import in_order
from hyperpod.portable.s3 import is_path
from hyperpod.waiting import retry

PART = 8 * 2**20
INLINE_PART = 2**18
_PAUSES = (0.25, 0.75, 2, 4)


class Sources(NamedTuple):
    paths: list[str]
    files: int
    size: int

    @property
    def tar_size(self) -> int:
        """About."""
        return self.size + 1024 * self.files


def _walk(paths: Sequence[str]) -> Iterator[tuple[str, str, os.stat_result]]:
    """Each member's name, path and status; folders before their contents. Only a source's own link is followed."""
    waiting = deque((str(number), path, os.stat(path)) for number, path in enumerate(paths))
    while waiting:
        name, path, status = waiting.popleft()
        if stat.S_ISDIR(status.st_mode):
            with os.scandir(path) as children:
                waiting += [(f"{name}/{c.name}", c.path, c.stat(follow_symlinks=False)) for c in children]
        if holds_data(status):
            yield name, path, status
        elif "/" not in name:
            raise HyperPodError(f"{path} is neither a file nor a folder")


def measure(paths: list[str]) -> Sources:
    files = [status for _, _, status in _walk(paths) if not stat.S_ISDIR(status.st_mode)]
    return Sources(paths, len(files), sum(status.st_size for status in files if stat.S_ISREG(status.st_mode)))


def find_sources(patterns: list[str]) -> Sources:
    """No shell has seen a path on the node, so `~` and wildcards are expanded here; a real name wins."""
    found = []
    for path in (os.path.expanduser(pattern) or "." for pattern in patterns):
        found += [path] if os.path.lexists(path) else sorted(glob.glob(path)) or [path]
    return measure(found)


def find_destinations(sources: Sequence[str], destination: str) -> list[str]:
    """As `cp -r` decides, except that a trailing slash asks for the folder to be made."""
    destination = os.path.expanduser(destination) or "."
    if not destination.endswith("/") and not os.path.isdir(destination):
        if len(sources) > 1:
            raise HyperPodError(f"{destination} is not a folder; end it with / to have it made")
        if not os.path.isdir(parent := os.path.dirname(destination) or "."):
            raise HyperPodError(f"there is no folder {parent}")
        return [destination]
    names = [os.path.basename(source.rstrip("/")) for source in sources]
    if len(set(names)) < len(names):
        raise HyperPodError("two of the sources have the same name, so one would overwrite the other")
    return [os.path.join(destination, "" if name == ".." else name) for name in names]


def _tar(paths: Sequence[str]) -> Iterator[bytes]:
    kinds = {stat.S_IFDIR: tarfile.DIRTYPE, stat.S_IFLNK: tarfile.SYMTYPE, stat.S_IFREG: tarfile.REGTYPE}
    for name, path, status in _walk(paths):
        member = tarfile.TarInfo(name)
        member.type, member.mode = kinds[stat.S_IFMT(status.st_mode)], status.st_mode & 0o777
        member.size, member.mtime = status.st_size if member.isreg() else 0, status.st_mtime_ns
        member.linkname = os.readlink(path) if member.issym() else ""
        yield member.tobuf(tarfile.GNU_FORMAT)
        if member.size:
            yield from _content(path, status)
            yield bytes(-member.size % tarfile.BLOCKSIZE)
    yield bytes(2 * tarfile.BLOCKSIZE)


def _content(path: str, before: os.stat_result) -> Iterator[bytes]:
    """The last chunk is held back if the file was rewritten meanwhile. A log may grow."""
    with open(path, "rb") as file:
        left = before.st_size
        while left:
            chunk, now = file.read(min(left, 2**20)), os.fstat(file.fileno())
            if not chunk or (now.st_size <= before.st_size and now.st_mtime_ns != before.st_mtime_ns):
                raise HyperPodError(f"{path} changed while it was being copied")
            left -= len(chunk)
            yield chunk


def pack(paths: Sequence[str], size: int) -> Iterator[bytes]:
    """The tar, in parts of at least that size."""
    part = bytearray()
    for chunk in _tar(paths):
        part += chunk
        if len(part) >= size:
            yield bytes(part)
            part.clear()
    yield bytes(part)


class _Joined(io.RawIOBase):
    def __init__(self, parts: Iterator[bytes]) -> None:
        self._parts, self._part = filter(None, parts), io.BytesIO()

    def read(self, size: int = -1) -> bytes:
        if not (data := self._part.read(size)):
            self._part = io.BytesIO(next(self._parts, b""))
        return data or self._part.read(size)


def unpack(destinations: Sequence[str], parts: Iterator[bytes]) -> None:
    """A file is replaced only by a whole one. Links are made last, so that nothing is written through them."""
    roots, links = [os.path.realpath(destination) for destination in destinations], []
    try:
        with tarfile.open(fileobj=_Joined(parts), mode="r|", bufsize=2**16) as tar:
            for member in tar:
                number, _, below = member.name.partition("/")
                if below and not is_path(below):
                    raise HyperPodError(f"{below} lies outside the folder that is being copied")
                path = os.path.join(roots[int(number)], below) if below else roots[int(number)]
                if not below:
                    os.makedirs(os.path.dirname(path), exist_ok=True)
                if member.isdir():
                    os.makedirs(path, member.mode & 0o777 | 0o700, exist_ok=True)
                elif member.issym():
                    links.append((path, member))
                elif member.isreg():
                    _place(path, member, tar.extractfile(member))
    except tarfile.TarError:
        raise HyperPodError("the data ended before all of it had arrived") from None
    deque(parts, 0)  # the sender's last word may be that it failed
    for path, member in sorted(links, key=lambda link: link[0], reverse=True):
        _place(path, member, None)


def _place(path: str, member: tarfile.TarInfo, content: IO[bytes] | None) -> None:
    if os.path.exists(path) and not os.path.isfile(path) and not os.path.islink(path):
        raise HyperPodError(f"{path} is not a file, so a file cannot replace it")
    with replacing(path) as draft:
        if content is None:
            os.symlink(member.linkname, draft)
        else:
            with create(draft, member.mode & 0o777) as file:
                shutil.copyfileobj(content, file, 2**20)
        os.utime(draft, ns=(int(member.mtime), int(member.mtime)), follow_symlinks=False)


def ticket(part: bytes, place: str | None, put: Callable[[str, bytes], object] | None) -> dict[str, str]:
    if not (place and put):
        return {"data": base64.b64encode(part).decode()}
    put(place, part)
    return {"place": place, "sha256": hashlib.sha256(part).hexdigest()}


def redeem(ticket: dict[str, str], get: Callable[[str], bytes]) -> bytes:
    if "data" in ticket:
        return base64.b64decode(ticket["data"])
    part = get(ticket["place"])
    if hashlib.sha256(part).hexdigest() != ticket["sha256"]:
        raise HyperPodError("a part was damaged on its way through S3")
    return part


def _request(url: str, body: bytes | None = None) -> bytes:
    def send() -> bytes:
        headers = {"Content-Type": "application/octet-stream"}
        request = urllib.request.Request(url, body, headers, method="GET" if body is None else "PUT")
        with urllib.request.urlopen(request, timeout=30) as reply:
            return bytes(reply.read())

    try:
        return retry(send, _PAUSES, lambda error: getattr(error, "code", 500) >= 500)
    except (OSError, http.client.HTTPException) as error:  # never quote the URL, which is a credential
        raise HyperPodError(f"the node's request to S3 failed: {error}") from None


def send(paths: list[str], urls: list[str]) -> None:
    """Parts go to those URLs, and through the connection once there is none left."""
    parts = zip(pack(paths, PART if urls else INLINE_PART), chain(urls, repeat(None)))
    for item in in_order(lambda pair: ticket(pair[0], pair[1], _request), parts):
        emit(item)


def receive(paths: list[str], destination: str) -> list[str]:
    destinations = find_destinations(paths, destination)
    unpack(destinations, in_order(partial(redeem, get=_request), fed()))
    return destinations
