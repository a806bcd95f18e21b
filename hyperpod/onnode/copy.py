"""Both ends of a copy: here as a module, and on the node as a program. Standard library only, Python 3.10.

A copy is a list of entries and their files' bytes, end to end, cut into parts that can travel in parallel.
"""

import base64
import glob
import hashlib
import http.client
import json
import os
import stat
import sys
import tempfile
import time
import urllib.error
import urllib.request
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO, NamedTuple, TypeVar

PART = 8 * 2**20
_AT_ONCE = 8
_ATTEMPTS = 5

Item = TypeVar("Item")
Result = TypeVar("Result")


class CopyError(Exception):
    pass


class Entry(NamedTuple):
    source: int  # which of the sources it belongs to
    path: str  # below that source; empty for the source itself
    mode: int
    size: int
    mtime_ns: int
    link: str


def find_sources(patterns: Sequence[str]) -> list[str]:
    """No shell has seen a path on the node, so `~` and wildcards are expanded here; a real name wins."""
    paths = [os.path.expanduser(pattern) or "." for pattern in patterns]
    return [found for path in paths for found in ([] if os.path.lexists(path) else sorted(glob.glob(path))) or [path]]


def survey(sources: Sequence[str]) -> list[Entry]:
    """Folders come before their contents. A link is followed only if it is itself a source."""
    entries = []
    waiting = deque((number, "", os.stat(source)) for number, source in enumerate(sources))
    while waiting:
        number, path, status = waiting.popleft()
        full, mode = _below(sources[number], path), status.st_mode
        if stat.S_ISDIR(mode):
            with os.scandir(full) as children:
                waiting += [(number, os.path.join(path, c.name), c.stat(follow_symlinks=False)) for c in children]
        elif not stat.S_ISREG(mode) and not stat.S_ISLNK(mode):
            if not path:
                raise CopyError(f"{full} is neither a file nor a folder")
            continue  # a socket or a pipe holds no data
        size, link = status.st_size if stat.S_ISREG(mode) else 0, os.readlink(full) if stat.S_ISLNK(mode) else ""
        entries.append(Entry(number, path, mode, size, status.st_mtime_ns, link))
    return entries


def read_parts(sources: Sequence[str], entries: Sequence[Entry]) -> Iterator[bytes]:
    part = bytearray()
    for entry in entries:
        if not entry.size:
            continue
        with open(_below(sources[entry.source], entry.path), "rb") as file:
            left = entry.size
            while left and (chunk := file.read(min(left, PART - len(part)))):
                part += chunk
                left -= len(chunk)
                if left and len(part) == PART:
                    yield bytes(part)
                    part.clear()
            now = os.fstat(file.fileno())
        if left or (now.st_size <= entry.size and now.st_mtime_ns != entry.mtime_ns):  # a log may grow
            raise CopyError(f"{file.name} changed while it was being copied")
        if len(part) == PART:
            yield bytes(part)
            part.clear()
    if part:
        yield bytes(part)


def find_destinations(sources: Sequence[str], destination: str) -> list[str]:
    """As `cp -r` decides, except that a trailing slash asks for the folder to be made."""
    destination = os.path.expanduser(destination) or "."
    if not destination.endswith("/") and not os.path.isdir(destination):
        if len(sources) > 1:
            raise CopyError(f"{destination} is not a folder; end it with / to have it made")
        if not os.path.isdir(parent := os.path.dirname(destination) or "."):
            raise CopyError(f"there is no folder {parent}")
        return [destination]
    names = [os.path.basename(source.rstrip("/")) for source in sources]
    if len(set(names)) < len(names):
        raise CopyError("two of the sources have the same name, so one would overwrite the other")
    return [os.path.join(destination, "" if name == ".." else name) for name in names]


def write_parts(destinations: Sequence[str], entries: Sequence[Entry], parts: Iterable[bytes]) -> None:
    """A file is replaced only by a whole one. Links are made last, so that nothing is written through them."""
    remaining, part = iter(parts), memoryview(b"")
    roots = [os.path.realpath(destination) for destination in destinations]
    for entry in sorted(entries, key=lambda entry: stat.S_ISLNK(entry.mode)):
        if os.path.isabs(entry.path) or ".." in entry.path.split("/"):
            raise CopyError(f"{entry.path} lies outside the folder that is being copied")
        path = _below(roots[entry.source], entry.path)
        if not entry.path:
            os.makedirs(os.path.dirname(path), exist_ok=True)
        if stat.S_ISDIR(entry.mode):
            os.makedirs(path, entry.mode & 0o777 | 0o700, exist_ok=True)
            continue
        with _replacing(path, entry) as file:
            left = entry.size
            while left:
                part = part or memoryview(next(remaining, b""))
                if not part:
                    raise CopyError(f"the data ended before all of {path} had arrived")
                written = file.write(part[:left])
                left, part = left - written, part[written:]


@contextmanager
def _replacing(path: str, entry: Entry) -> Iterator[BinaryIO]:
    if os.path.exists(path) and not os.path.isfile(path) and not os.path.islink(path):
        raise CopyError(f"{path} is not a file, so a file cannot replace it")
    draft = os.path.join(os.path.dirname(path), f".hp-cp-{os.urandom(8).hex()}")
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, entry.mode & 0o777), "wb") as file:
            yield file
        if stat.S_ISLNK(entry.mode):
            os.unlink(draft)
            os.symlink(entry.link, draft)
        os.utime(draft, ns=(entry.mtime_ns, entry.mtime_ns), follow_symlinks=False)
        os.replace(draft, path)
    except BaseException as error:
        with suppress(OSError):
            os.unlink(draft)
        if isinstance(error, OSError) and error.errno and error.filename in (None, draft):
            error.filename = path
        raise


def _below(root: str, path: str) -> str:
    return os.path.join(root, path) if path else root


def in_order(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Like `Executor.map`, which would read every item, and so hold every part, at once."""
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        running: deque[Future[Result]] = deque()
        for item in items:
            running.append(pool.submit(work, item))
            if len(running) == _AT_ONCE:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def checksum(part: bytes) -> str:
    return hashlib.sha256(part).hexdigest()


def checked(part: bytes, expected: str) -> bytes:
    if checksum(part) != expected:
        raise CopyError("a part was damaged on its way through S3")
    return part


def _request(url: str, body: bytes | None = None) -> bytes:
    request = urllib.request.Request(url, body, method="GET" if body is None else "PUT")
    request.add_header("Content-Type", "application/octet-stream")
    for attempt in range(_ATTEMPTS):
        time.sleep(0.25 * (2**attempt - 1))
        try:
            with urllib.request.urlopen(request, timeout=30) as reply:
                return bytes(reply.read())
        except (OSError, http.client.HTTPException) as error:
            failure = f"the node's request to S3 failed: {error}"  # never the URL, which is a credential
            if isinstance(error, urllib.error.HTTPError) and error.code < 500:
                break
    raise CopyError(failure)


def _put(item: tuple[str, bytes]) -> str:
    _request(*item)
    return checksum(item[1])


def _offer(request: dict[str, Any]) -> object:
    sources = find_sources(request["sources"])
    entries = survey(sources)
    small = sum(entry.size for entry in entries) <= request["inline_limit"]
    inline = base64.b64encode(b"".join(read_parts(sources, entries))).decode() if small else None
    return {"sources": sources, "entries": entries, "inline": inline}


def _send(request: dict[str, Any]) -> object:
    parts = read_parts(request["sources"], [Entry(*entry) for entry in request["entries"]])
    if "urls" in request:
        return list(in_order(_put, zip(request["urls"], parts, strict=True)))
    with open(request["file"], "wb") as file:
        file.writelines(parts)
    return None


def _receive(request: dict[str, Any]) -> object:
    destinations = find_destinations(request["sources"], request["destination"])
    entries = [Entry(*entry) for entry in request["entries"]]
    if "urls" in request:
        write_parts(destinations, entries, in_order(lambda url: checked(_request(url[0]), url[1]), request["urls"]))
    elif "file" in request:
        write_parts(destinations, entries, file_parts(request["file"]))
    elif "inline" in request:
        write_parts(destinations, entries, [base64.b64decode(request["inline"])])
    return destinations


def file_parts(path: str) -> Iterator[bytes]:
    with open(path, "rb") as file:
        yield from iter(lambda: file.read(PART), b"")


def _stage(request: dict[str, Any]) -> object:
    return tempfile.mkstemp(prefix="hp-cp-")[1]


def main() -> None:
    request = json.load(sys.stdin)
    try:
        action = {"offer": _offer, "send": _send, "receive": _receive, "stage": _stage}[request["do"]]
        json.dump(action(request), sys.stdout)
    except CopyError as error:
        sys.exit(str(error))
    except OSError as error:
        sys.exit(f"{error.filename}: {error.strerror}")


if __name__ == "__main__":
    main()
