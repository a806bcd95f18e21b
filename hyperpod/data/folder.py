"""A local folder or file as a source."""

import os
import stat
import time

from hyperpod.data.tree import STATE, Content, Excluded, Source
from hyperpod.errors import HyperPodError
from hyperpod.files import DRAFT
from hyperpod.portable.posix import LINK_MODE, Owner, posix_headers, usable_mode
from hyperpod.portable.s3 import S3Url
from hyperpod.s3.client import S3, Parts, Steps
from hyperpod.s3.objects import SMALL, Count, Stored, local_checksum, put_bytes, put_parts, special_body


def reliable_ctime(status: os.stat_result, now_ns: int) -> int:
    """A file that changed within the last tick of its file system's clock could change again unnoticed."""
    tick = 10**8 if status.st_ctime_ns % 10**7 else 2 * 10**9
    return status.st_ctime_ns if status.st_ctime_ns < now_ns - tick else 0


class Folder(Source):
    def __init__(self, root: str, excluded: Excluded | None, follow_symlinks: bool) -> None:
        super().__init__(os.path.abspath(root))
        self._excluded, self._follow, self._now = excluded, follow_symlinks, time.time_ns()
        status = os.stat(root)
        if stat.S_ISDIR(status.st_mode):
            self._walk()
        elif stat.S_ISREG(status.st_mode):
            self.single = os.path.basename(self.name)
            self._add(self.single, status)
        else:
            raise HyperPodError(f"{root} is neither a file nor a folder", "save it to a file first")

    def _walk(self) -> None:
        folders: list[tuple[str, frozenset[tuple[int, int]]]] = [("", frozenset())]
        while folders:
            folder, above = folders.pop()
            try:
                descriptor = os.open(self._file(folder), os.O_RDONLY | os.O_DIRECTORY)
            except OSError as error:
                self.problems.append(f"{folder or self.name}: {error.strerror}")
                continue
            try:
                status = os.fstat(descriptor)
                if (identity := (status.st_dev, status.st_ino)) in above:
                    self.problems.append(f"{folder}: a symlink leads back to a folder above it")
                else:
                    folders += [(path, above | {identity}) for path in self._read(folder, descriptor)]
            finally:
                os.close(descriptor)

    def _read(self, folder: str, descriptor: int) -> list[str]:
        """Add what is in a folder, and return the folders among it."""
        found, excluded, follow = [], self._excluded, self._follow
        for name in os.listdir(descriptor):
            path = folder + name
            if (excluded and excluded(path)) or (name[0] == "." and DRAFT.fullmatch(name)):
                continue
            try:
                status = os.stat(name, dir_fd=descriptor, follow_symlinks=follow)
            except OSError as error:
                self.problems.append(f"{path}: {error.strerror}")
                continue
            if not stat.S_ISDIR(status.st_mode):
                self._add(path, status)
            elif not (excluded and excluded(path + "/")):
                found.append(path + "/")
                self.tree[path + "/"] = STATE.pack(usable_mode(status.st_mode), 0, status.st_mtime_ns, 1, 0)
        return found

    def _add(self, path: str, status: os.stat_result) -> None:
        mode = status.st_mode
        if stat.S_ISREG(mode):
            mode &= ~0o7000
        elif stat.S_ISLNK(mode):
            mode = LINK_MODE
            target = os.readlink(self._file(path))
            if leaves_tree(path, target):
                self.warnings.append(f"{path} points outside, at {target}; --follow-symlinks sends what it points at")
        else:
            self.warnings.append(f"{path} is left out: FSx imports only files, folders and symlinks")
            return
        ctime = reliable_ctime(status, self._now)
        self.tree[path] = STATE.pack(mode, status.st_size, status.st_mtime_ns, ctime, status.st_ino)

    def _file(self, path: str) -> str:
        return self.name if self.single else f"{self.name}/{path}"

    def describe(self, path: str) -> Steps[Content]:
        mode, _, mtime_ns, _, _ = self.entry(path)
        return Content(mode, mtime_ns, local_checksum(self._file(path), mode))
        yield  # no request is needed

    def send(self, s3: S3, path: str, url: S3Url, owner: Owner, count: Count) -> Steps[Stored]:
        mode, size, mtime_ns, _, _ = STATE.unpack(self.tree[path])
        headers = posix_headers(mode, owner, mtime_ns)
        if not stat.S_ISREG(mode):
            return (yield from put_bytes(url, special_body(self._file(path), mode), headers, count))
        descriptor = os.open(self._file(path), os.O_RDONLY | os.O_NONBLOCK)
        try:
            if size > SMALL:
                check_unchanged(descriptor, size, mtime_ns)
                stored = yield from put_parts(url, size, Parts(count, self._file(path)), headers)
                check_unchanged(descriptor, size, mtime_ns)
                return stored
            body = os.read(descriptor, size)
            while len(body) < size and (more := os.read(descriptor, size - len(body))):
                body += more
            check_unchanged(descriptor, len(body), mtime_ns)
        finally:
            os.close(descriptor)
        return (yield from put_bytes(url, body, headers, count))


def check_unchanged(descriptor: int, size: int, mtime_ns: int) -> None:
    status = os.fstat(descriptor)
    if status.st_size != size or status.st_mtime_ns != mtime_ns:
        raise OSError("it changed while it was being sent")


def leaves_tree(path: str, target: str) -> bool:
    """Whether a symlink at a relative path points out of the tree that it is in."""
    return os.path.normpath(os.path.join(os.path.dirname(path), target)).split("/")[0] in ("", "..")
