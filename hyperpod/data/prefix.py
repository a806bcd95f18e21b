"""Objects already in S3 as a source. Their bytes never pass through this machine."""

import stat

from awscrt.checksums import crc64nvme

from hyperpod.data.tree import STATE, Content, Excluded, Source, is_excluded
from hyperpod.errors import HyperPodError
from hyperpod.portable.posix import FILE_MODE, FOLDER_MODE, Owner, posix_headers, read_posix, usable_mode
from hyperpod.portable.s3 import Object, S3Url, is_path, parents
from hyperpod.s3.client import S3, Steps
from hyperpod.s3.listing import find_object, list_all
from hyperpod.s3.objects import CHECKSUM, Count, Stored, checksum, copy, head, put_bytes

_SETTLED = 2  # seconds after which a listing's time of writing tells one write from the next


class Prefix(Source):
    knows_modes = False

    def __init__(self, s3: S3, url: S3Url, excluded: Excluded | None, now: float) -> None:
        super().__init__(str(url))
        if one := s3.result(find_object(url)):
            self.folder, self.single = url.split()
            listed = [one]
        else:
            self.folder = url.as_folder()
            listed = list_all(s3, self.folder)
        if not listed:
            raise HyperPodError(f"there is nothing at {url}", "look with `hp data ls`")
        self._objects: dict[str, Object] = {}
        for item in listed:
            if not item.path or (not self.single and is_excluded(excluded, item.path)):
                continue
            if is_path(item.path):
                self._add(item, now)
            else:
                self.problems.append(f"{item.path}: it has an empty, `.` or `..` part")

    def _add(self, item: Object, now: float) -> None:
        folder = item.path[-1] == "/"
        stamp = item.modified if item.modified < now - _SETTLED else 0
        mode, size = (FOLDER_MODE, 0) if folder else (FILE_MODE, item.size)
        self._objects[item.path] = item
        self.tree[item.path] = STATE.pack(mode, size, item.modified * 10**9, stamp, crc64nvme(item.etag.encode()))
        for parent in parents(item.path):
            self.tree.setdefault(parent, STATE.pack(FOLDER_MODE, 0, item.modified * 10**9, 1, 0))

    def rename_single(self, name: str) -> None:
        self._objects = dict.fromkeys([name], *self._objects.values())
        super().rename_single(name)

    def describe(self, path: str) -> Steps[Content]:
        """Modes, times and symlinks are kept where the source has FSx's metadata."""
        entry, item = self.entry(path), self._objects.get(path)
        headers = (yield from head(self.folder.plus(item.path))) if item else {}
        if headers is None:
            raise OSError("it was deleted meanwhile")
        posix = read_posix(headers)
        mtime_ns = entry.mtime_ns if posix.mtime_ns is None else posix.mtime_ns
        if path[-1] == "/":
            mode = usable_mode(stat.S_IFDIR | stat.S_IMODE(posix.mode or FOLDER_MODE))
            return Content(mode, mtime_ns, checksum([]))
        mode = usable_mode(posix.mode) if posix.mode and not stat.S_ISDIR(posix.mode) else FILE_MODE
        return Content(mode, mtime_ns, headers.get(CHECKSUM), item and item.etag)

    def send(self, s3: S3, path: str, url: S3Url, owner: Owner, count: Count) -> Steps[Stored]:
        content = yield from self.describe(path)
        headers = posix_headers(content.mode, owner, content.mtime_ns)
        if path[-1] == "/":
            return (yield from put_bytes(url, b"", headers, count))
        item = self._objects[path]
        return (yield from copy(s3, self.folder.plus(item.path), item, url, headers, count))
