"""Bringing files back from S3."""

import os
import stat
import time
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from hyperpod.data.counts import is_unexported, objects_at
from hyperpod.data.lustre import Lustre
from hyperpod.data.matches import Matches
from hyperpod.data.places import Found, Layer, Origin, aws_for, browse_existing, find_origin
from hyperpod.data.tree import STATE, Excluded, exclusion, is_excluded
from hyperpod.errors import HyperPodError, Progress, warn
from hyperpod.files import DRAFT
from hyperpod.portable.posix import read_posix, usable_mode
from hyperpod.portable.s3 import is_path, is_usable
from hyperpod.s3.client import S3, Task
from hyperpod.s3.objects import CHECKSUM, Failures, get, head, local_checksum, stored
from hyperpod.target import Target
from hyperpod.waiting import ticks
from hyperpod.wording import count_text, indented, size_text


class PullOptions(NamedTuple):
    exclude: Sequence[str] = ()
    wait: float = 60  # for pending exports; 0 leaves the cluster out of it
    dry_run: bool = False


class Pulled(NamedTuple):
    destination: str
    fetched: list[str]
    size: int
    unchanged: int


def pull(target: Target, source: str, destination: str | None, options: PullOptions, progress: Progress) -> Pulled:
    """Copy what is at `source` into the folder `destination`, by default one of the same name."""
    origin, s3, excluded = find_origin(target, source), S3(aws_for(target, source)), exclusion(options.exclude)
    if origin.storage.running and origin.layers[0].folder:
        warn(progress.say, f"only the links below {origin.path} are pulled; `hp cp` copies what lies outside them")
    behind = []
    if origin.storage.running and options.wait:
        try:
            seconds = 0 if options.dry_run else options.wait
            behind = await_exports(Lustre(target), s3, origin, excluded, seconds, progress)
        except HyperPodError as error:
            warn(progress.say, f"files that wait for export may be missed, as the cluster cannot be asked: {error}")
    try:
        found, single = browse_existing(s3, origin)
    except HyperPodError:
        _refuse_if_behind(behind)
        raise
    name = origin.path.rstrip("/").rpartition("/")[2]
    root = destination or ("." if single or not is_path(name) else name)
    if single and not root.endswith("/") and not os.path.isdir(root):
        root, name = os.path.split(root)
        found = [found[0]._replace(path=name)]
    wanted = [entry for entry in found if entry.path and not is_excluded(excluded, entry.path)]
    pulled = _Pull(s3, root or ".", Matches("pull", origin.layers[0].url, os.path.abspath(root)), progress)
    result = pulled.run(wanted, options.dry_run)
    _refuse_if_behind(behind)
    return result


def _refuse_if_behind(behind: list[str]) -> None:
    if behind:
        raise HyperPodError(
            f"the latest of {count_text(len(behind))} is only on the cluster; all else is pulled:{indented(behind)}",
            "a file is exported once it is closed, and only by a link that exports: pull again later, or use `hp cp`",
        )


@dataclass
class _Pull:
    s3: S3
    root: str
    matches: Matches
    progress: Progress
    failures: Failures = field(default_factory=Failures)
    fetch: list[Found] = field(default_factory=list)
    replaced: int = 0  # bytes of local files that will be overwritten

    def run(self, found: list[Found], dry_run: bool) -> Pulled:
        files, folders = self._safe(found)
        doubted = [entry for entry in files if self._in_doubt(entry)]
        self.progress.begin("Comparing", len(doubted), sum(entry.item.size for entry in doubted))
        self.s3.run(self.failures.noting(entry.path, self._compare(entry)) for entry in doubted)
        size = sum(entry.item.size for entry in self.fetch)
        if not dry_run:
            self._make_folders(folders)
            self._check_room(size - self.replaced)
            self.progress.begin("Fetching", len(self.fetch), size)
            umask = os.umask(0o022)
            os.umask(umask)
            try:
                self.s3.run(self.failures.noting(entry.path, self._get(entry, umask)) for entry in self.fetch)
            finally:
                self.matches.save()
            self._note_merged(files)
        self.failures.raise_if_any("pulled")
        return Pulled(self.root, [entry.path for entry in self.fetch], size, len(files) - len(self.fetch))

    def _note_merged(self, files: list[Found]) -> None:
        """A Mac's disk takes names that differ only in case, or in how an accent is written, for one."""
        first: dict[str, str] = {}
        for entry in files:
            twin = first.setdefault(unicodedata.normalize("NFC", entry.path).casefold(), entry.path)
            if twin != entry.path:
                with suppress(OSError):
                    status = os.lstat(self._file(twin))
                    if status.st_nlink == 1 and os.path.samestat(status, os.lstat(self._file(entry.path))):
                        self.failures.append(f"{entry.path}: this disk cannot tell it from {twin}; only one is kept")

    def _file(self, path: str) -> str:
        return f"{self.root}/{path}"

    def _safe(self, found: list[Found]) -> tuple[list[Found], list[str]]:
        """The files that stay inside the target, and their folders. A key can be anything, and so can a symlink."""
        folders: dict[str, bool] = {"": True}
        files = []
        for entry in found:
            if not is_path(entry.path):
                self.failures.append(f"{entry.path}: its name would lead outside the target, or is no path")
            elif not is_usable(entry.path[: entry.path.rfind("/") + 1], folders, self._can_be_folder):
                self.failures.append(f"{entry.path}: a local file or symlink is where its folder should be")
            elif not entry.is_folder:
                files.append(entry)
        return files, [path for path, usable in folders.items() if usable]

    def _can_be_folder(self, path: str) -> bool:
        try:
            return stat.S_ISDIR(os.lstat(self._file(path[:-1])).st_mode)
        except OSError as error:
            return isinstance(error, FileNotFoundError)

    def _make_folders(self, folders: list[str]) -> None:
        """All before any file, so that no symlink from S3 can take a folder's place and lead later files astray."""
        for path in folders:
            os.makedirs(self._file(path), exist_ok=True)
            for name in os.listdir(self._file(path)):
                if (partial := DRAFT.fullmatch(name)) and not _is_running(int(partial[1])):
                    os.unlink(self._file(path + name))  # what a killed pull left

    def _check_room(self, needed: int) -> None:
        disk = os.statvfs(self.root)
        if disk.f_blocks and needed > (free := disk.f_bavail * disk.f_frsize):
            message = f"the files take {size_text(needed)} and the disk of {self.root} has {size_text(free)} free"
            raise HyperPodError(message, "choose another target, or leave some out with --exclude")

    def _in_doubt(self, entry: Found) -> bool:
        with suppress(OSError):
            status = os.lstat(self._file(entry.path))
            if self.matches.vouches_for(_state(status), entry.item):
                return False
            if stat.S_IFMT(status.st_mode) in (stat.S_IFREG, stat.S_IFLNK) and status.st_size == entry.item.size:
                return True
            self.replaced += status.st_size
        self.fetch.append(entry)
        return False

    def _compare(self, entry: Found) -> Task:
        file = self._file(entry.path)
        headers = (yield from head(entry.folder.plus(entry.item.path))) or {}
        status, mode = os.lstat(file), read_posix(headers).mode
        is_link = stat.S_ISLNK(status.st_mode)
        same_mode = stat.S_ISLNK(mode or 0) if is_link else not mode or usable_mode(mode) == status.st_mode
        if same_mode and CHECKSUM in headers and headers[CHECKSUM] == local_checksum(file, status.st_mode):
            self.matches.record(entry.item.path, _state(status), *stored(headers))
        else:
            self.fetch.append(entry)
            self.replaced += status.st_size
        self.progress.files += 1
        self.progress.add_size(entry.item.size)

    def _get(self, entry: Found, umask: int) -> Task:
        file = self._file(entry.path)
        got = yield from get(entry.folder.plus(entry.item.path), entry.item, file, self.progress.add_size, umask)
        self.matches.record(entry.item.path, _state(os.lstat(file)), *got)
        self.progress.files += 1


def _state(status: os.stat_result) -> bytes:
    return STATE.pack(status.st_mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)


def _is_running(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True


def await_exports(
    lustre: Lustre, s3: S3, origin: Origin, excluded: Excluded | None, seconds: float, progress: Progress
) -> list[str]:
    """The files whose latest content is still only on the cluster. A running job's later files are not waited for."""
    start, behind = time.monotonic(), list[str]()

    def pending(layer: Layer) -> set[str]:
        files, objects = lustre.list_files(layer.root), objects_at(s3, layer)
        paths = (file.path for file in files if is_unexported(file, objects))
        return {path for path in paths if not is_excluded(excluded, path.removeprefix(origin.path + "/"))}

    for layer in origin.layers:
        left = pending(layer)
        if left and seconds and layer.link and layer.link.export:
            progress.say(f"Waiting for {count_text(len(left))} to be exported")
            for waited in ticks(seconds - (time.monotonic() - start)):
                if waited and not (left := left & pending(layer)):
                    break
        behind += sorted(left)
    return behind
