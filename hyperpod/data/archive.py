"""A tar as a source, unpacked on the way with no scratch disk.

It is read once for its names, so that a bad or truncated archive is refused before anything is sent. Then a plain
tar's members are read by offset, many at once, and a compressed one's in a second pass from the front.
"""

import bz2
import gzip
import io
import lzma
import os
import stat
import struct
import sys
import tarfile
import time
import zlib
from collections.abc import Callable, Iterable
from typing import Any

from hyperpod.data.folder import check_unchanged, leaves_tree, reliable_ctime
from hyperpod.data.tree import STATE, Content, Excluded, Source, is_excluded
from hyperpod.errors import HyperPodError, Progress
from hyperpod.portable.posix import FOLDER_MODE, LINK_MODE, Owner, posix_headers, usable_mode
from hyperpod.portable.s3 import S3Url, parent_of, parents
from hyperpod.s3.client import S3, Parts, Steps
from hyperpod.s3.objects import MEMORY, SMALL, Count, Stored, checksum, put_bytes, put_parts

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_BAD_NUMBER = (ValueError, OverflowError, struct.error)
_DAMAGE = (tarfile.TarError, EOFError, OSError, zlib.error, lzma.LZMAError, zstd.ZstdError, *_BAD_NUMBER)


def _decompressed(file: io.BufferedReader) -> Any:
    """By content, not by name: browsers unzip a download and leave it called .tar.gz."""
    start = file.peek(10)
    if start.startswith(b"\x1f\x8b"):
        return gzip.open(file)
    if start.startswith(b"BZh") and start[4:10] == b"1AY&SY":
        return bz2.open(file)
    if start.startswith(b"\xfd7zXZ\0"):
        return lzma.open(file)
    if start.startswith((b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18")):  # the second is how pzstd begins
        return zstd.open(file, options={zstd.DecompressionParameter.window_log_max: 31})
    return None


class Archive(Source):
    def __init__(self, file: str, excluded: Excluded | None, progress: Progress) -> None:
        super().__init__(os.path.abspath(file))
        self._excluded = excluded
        self._file = open(file, "rb")  # noqa: SIM115 (until close)
        self._status = os.fstat(self._file.fileno())
        ctime = reliable_ctime(self._status, time.time_ns())
        self._stamp = ctime and (ctime ^ self._status.st_ino) % 2**63
        self._targets: dict[str, bytes] = {}  # of symlinks
        self._left_out: dict[str, bytes] = {}  # a hard link may still need them
        self._last = (-1, b"")  # hard links read the same member twice, and a stream cannot step back cheaply
        progress.begin("Reading the archive", 0, self._status.st_size)
        try:
            self._stream = _decompressed(self._file)
            self._index(self._stream or self._file, progress)
        except _DAMAGE as error:
            self._file.close()
            raise HyperPodError(
                f"{file} is not a whole tar archive: {error}",
                "fetch or make it again, or send it as it is with --no-unpack",
            ) from error

    def _index(self, content: Any, progress: Progress) -> None:
        tar = tarfile.TarFile(fileobj=content, encoding="utf-8")
        while member := tar.next():
            tar.members.clear()  # type: ignore[attr-defined]  # or it keeps half a kilobyte for each
            if problem := self._add(member):
                self.problems.append(f"{member.name}: {problem}")
            progress.size = self._file.tell()
        # tarfile takes a damaged or missing header for the end. Reading on also checks the compression's checksum.
        stopped_cleanly = content.tell() == tar.offset + tarfile.BLOCKSIZE
        rest = [chunk.count(0) == len(chunk) for chunk in iter(lambda: content.read(2**20), b"")]
        if not stopped_cleanly or not all(rest):
            raise tarfile.ReadError(f"it breaks off, or goes on with something else, at byte {tar.offset:,}")
        self._left_out.clear()
        implied = STATE.pack(FOLDER_MODE, 0, self._status.st_mtime_ns, self._stamp, 0)
        for folder in {parent_of(path) for path in self.tree} - {""}:
            for path in (folder, *parents(folder)):
                self.tree.setdefault(path, implied)

    def _add(self, member: tarfile.TarInfo) -> str | None:
        path = _tidy(member.name) + "/" * member.isdir()
        if path == "/":
            return None
        left_out = is_excluded(self._excluded, path)
        state, problem = self._state(member, path)
        if left_out and state:
            self._left_out[path] = state
        elif state:
            self.tree[path] = state  # a later member of the same name wins, as in tar
        return None if left_out else problem

    def _state(self, member: tarfile.TarInfo, path: str) -> tuple[bytes | None, str | None]:
        if member.name.startswith("/") or not path or "\0" in path or (".." in path and ".." in path.split("/")):
            return None, "it would land outside the destination"
        size, mode = member.size, stat.S_IFREG | member.mode & 0o777 | 0o600
        if member.islnk():
            return self._hard_link(path, _tidy(member.linkname))
        if member.issym():
            if leaves_tree(path, member.linkname):
                return None, f"it is a symlink to {member.linkname}, outside the destination"
            self._targets[path] = member.linkname.encode(errors="surrogateescape")
            size, mode = len(self._targets[path]), LINK_MODE
        elif member.isdir():
            size, mode = 0, usable_mode(stat.S_IFDIR | member.mode & 0o7777)
        elif member.issparse():
            return None, "it is stored sparse; make the archive without --sparse"
        elif not member.isreg():
            self.warnings.append(f"{path} is left out: FSx imports only files, folders and symlinks")
            return None, None
        mtime_ns = min(max(int(member.mtime * 10**6) * 1000, 0), 2**63 - 1)
        return STATE.pack(mode, size, mtime_ns, self._stamp, member.offset_data), None

    def _hard_link(self, path: str, original: str) -> tuple[bytes | None, str | None]:
        state = self.tree.get(original) or self._left_out.get(original)
        if original in self._targets:
            self._targets[path] = self._targets[original]
        return state, None if state else f"it is a hard link to {original}, which is not in the archive"

    def close(self) -> None:
        super().close()
        self._file.close()

    def in_order(self, paths: list[str]) -> Iterable[str]:
        folders = sorted(path for path in paths if path[-1] == "/")
        return folders + sorted((path for path in paths if path[-1] != "/"), key=lambda p: self.entry(p).position)

    def describe(self, path: str) -> Steps[Content]:
        mode, size, mtime_ns, _, offset = self.entry(path)
        if size <= SMALL:
            return Content(mode, mtime_ns, checksum([self._body(path)]))
        member = self._member(offset, size)
        return Content(mode, mtime_ns, checksum(iter(lambda: member.read(2**20), b"")))
        yield  # no request is needed

    def send(self, s3: S3, path: str, url: S3Url, owner: Owner, count: Count) -> Steps[Stored]:
        mode, size, mtime_ns, _, offset = self.entry(path)
        headers = posix_headers(mode, owner, mtime_ns)
        check_unchanged(self._file.fileno(), self._status.st_size, self._status.st_mtime_ns)
        if size <= SMALL:
            return (yield from put_bytes(url, self._body(path), headers, count))
        if self._stream and size <= MEMORY:  # out of the stream at once, so that the next member can follow
            body = self._body(path)
            parts = Parts(count, stream=lambda: io.BytesIO(body))
            return (yield from put_parts(url, size, parts, headers, load=size / (2 * MEMORY)))
        parts = Parts(count, stream=lambda: self._member(offset, size))
        return (yield from put_parts(url, size, parts, headers, load=2 if self._stream else None))

    def _body(self, path: str) -> bytes:
        mode, size, _, _, offset = STATE.unpack(self.tree[path])
        if not stat.S_ISREG(mode):
            return self._targets[path] if stat.S_ISLNK(mode) else b""
        if self._last[0] != offset:
            content = self._stream or self._file
            content.seek(offset)
            self._last = offset, content.read(size)
        return self._last[1]

    def _member(self, offset: int, size: int) -> "_Member":
        if not self._stream:
            return _Member(lambda view, done: os.preadv(self._file.fileno(), [view], offset + done), size)
        self._stream.seek(offset)
        return _Member(lambda view, done: self._stream.readinto(view), size)


class _Member(io.RawIOBase):
    def __init__(self, read: Callable[[memoryview, int], int], size: int) -> None:
        self._read, self._size, self._done = read, size, 0

    def readinto(self, buffer: Any) -> int:
        got = self._read(memoryview(buffer)[: self._size - self._done], self._done)
        self._done += got
        return got


def _tidy(name: str) -> str:
    return "/".join([part for part in name.split("/") if part not in ("", ".")])
