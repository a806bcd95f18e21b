"""Putting saved files back. Nothing on the file system is destroyed, and a restore can be repeated."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import partial
from itertools import count
from typing import NamedTuple

from hyperpod.files import replacing, status_of, write_all
from hyperpod.onnode.save.journal import Journal
from hyperpod.onnode.save.store import SAVED, Objects, digest
from hyperpod.onnode.save.tree import DRAFT_PREFIX, Changed, Content, fingerprint, holds_data, is_skeleton
from hyperpod.onnode.save.workers import BATCH, Counts, Outcome, SharedProgress, Tally, Task, Worker, Workers
from hyperpod.portable.batches import batched
from hyperpod.portable.posix import FILE_MODE, FOLDER_MODE, Owner, Posix, read_posix
from hyperpod.portable.s3 import Object, is_path, is_usable, parent_of

# The mode of a folder that a restore has made and not yet finished, by which the next one knows it too.
UNFINISHED = 0o1700
ASIDE = ".before-restore"


class Item(NamedTuple):
    path: str
    listed: Object


def _apply(file: str, posix: Posix, mode: int) -> None:
    os.lchown(file, *(posix.owner or _owner_of(os.path.dirname(file))))
    if not stat.S_ISLNK(mode):
        os.chmod(file, mode & (0o3777 if stat.S_ISDIR(mode) else 0o777))  # as on FSx, no program arrives setuid
    if posix.mtime_ns is not None:
        os.utime(file, ns=(posix.mtime_ns, posix.mtime_ns), follow_symlinks=False)


def _owner_of(folder: str) -> Owner:
    status = os.stat(folder)
    return Owner(status.st_uid, status.st_gid)


def _fetch(worker: Worker, listed: Object, draft: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(draft)
    with open(os.open(draft, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600), "rb", buffering=0) as file:
        headers = worker.store.download(worker.task.bucket, listed, lambda *part: write_all(file.fileno(), *part))
        posix = read_posix(headers)
        if stat.S_ISLNK(mode := posix.mode or FILE_MODE):
            os.unlink(draft)
            os.symlink(file.read(), draft)
    _apply(draft, posix, mode)


def _in_the_way(worker: Worker, file: str, status: os.stat_result, listed: Object) -> str:
    """What to do about something that already has the name: "present", "kept", "set aside" or "restored"."""
    if stat.S_ISDIR(status.st_mode) or not holds_data(status):
        return "blocked"
    with suppress(Changed), closing(Content(file, status)) as content:
        if worker.store.matches(content, listed):
            return "present"
    if stat.S_ISREG(status.st_mode) and is_skeleton(file):
        return "restored"
    saved_at = read_posix(worker.store.headers(worker.task.bucket, listed.path)).mtime_ns or 0
    return "set aside" if status.st_mtime_ns < saved_at else "kept"


def _restore_file(worker: Worker, path: str, listed: Object) -> Outcome:
    file, draft = f"{worker.task.root}/{path}", f"{worker.task.root}/{parent_of(path)}{DRAFT_PREFIX}{digest(path)}"
    there = status_of(file)
    label = _in_the_way(worker, file, there, listed) if there else "restored"
    if label not in ("restored", "set aside"):
        return Outcome(path, (label,), listed.size)
    try:
        with replacing(file, overwrite=False, draft=draft):  # which cannot land on a file made meanwhile
            _fetch(worker, listed, draft)
            made = os.lstat(draft)
            if label == "set aside":
                os.rename(file, next(name for n in count() if not status_of(name := f"{file}{ASIDE}{n or ''}")))
            elif there:
                os.unlink(file)
    except FileExistsError:
        return Outcome(path, ("kept",), listed.size)
    placed = os.lstat(file)
    untouched = (placed.st_ino, placed.st_mtime_ns) == (made.st_ino, made.st_mtime_ns)
    return Outcome(path, tuple({"restored", label}), listed.size, fingerprint(placed) * untouched, listed.etag)


def restore_batch(worker: Worker, items: list[Item]) -> list[Outcome]:
    return worker.each(lambda item: _restore_file(worker, *item), items)


def _is_unfinished(folder: str) -> bool:
    status = os.lstat(folder)
    return status.st_uid == os.geteuid() and status.st_mode & ~stat.S_ISGID == stat.S_IFDIR | UNFINISHED


def finish_batch(worker: Worker, items: list[Item]) -> list[Outcome]:
    def finish(item: Item) -> Outcome:
        if _is_unfinished(folder := f"{worker.task.root}/{item.path[:-1]}"):
            posix = read_posix(worker.store.headers(worker.task.bucket, item.listed.path))
            _apply(folder, posix, stat.S_IFDIR | stat.S_IMODE(posix.mode or FOLDER_MODE))
        return Outcome(item.path, (), 0, "", item.listed.etag)

    return worker.each(finish, items)


def _make_folder(root: str, folder: str) -> bool:
    """Never through a symlink: root must not be led off the file system."""
    try:
        os.mkdir(f"{root}/{folder}", UNFINISHED)
    except FileExistsError:
        return stat.S_ISDIR(os.lstat(f"{root}/{folder[:-1]}").st_mode)
    return True


def restore(task: Task, progress: SharedProgress) -> Counts:
    store, tally, folders = Objects(task.region), Tally(), {"": True}
    index, make = store.read_index(task.bucket), partial(_make_folder, task.root)
    saved_folders: list[Item] = []

    def files() -> Iterator[Item]:
        for listed in (listed for page in store.pages(task.bucket, SAVED) for listed in page if listed.path != SAVED):
            name = listed.path[len(SAVED) :]
            path = index.real_paths.get(name, name)
            is_folder = path.endswith("/")
            if index.retired.get(name) == listed.etag:
                tally.add([Outcome(path, () if is_folder else ("retired",), listed.size)])
            elif not (is_path(path) and is_usable(path if is_folder else parent_of(path), folders, make)):
                tally.add([Outcome(path, ("blocked",), listed.size)])
            elif is_folder:
                saved_folders.append(Item(path, listed))
            else:
                yield Item(path, listed)

    progress.begin("restoring")
    with Workers(task, progress) as workers, closing(Journal(task.state)) as journal:
        # Folders come last, since each file that arrives moves its folder's time.
        for work, items in ((restore_batch, files()), (finish_batch, saved_folders)):
            for outcomes in workers.outcomes(work, batched(items, BATCH)):
                journal.remember(outcomes)
                tally.add(outcomes)
    for folder, usable in folders.items():
        if folder and usable and _is_unfinished(file := f"{task.root}/{folder[:-1]}"):  # it had no object of its own
            _apply(file, Posix(None, None, None), FOLDER_MODE)
    return tally
