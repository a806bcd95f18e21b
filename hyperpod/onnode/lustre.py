"""What Lustre holds, as root sees it."""

from __future__ import annotations

import os
import pwd
import shutil
import stat
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from hyperpod.errors import HyperPodError
from hyperpod.files import status_of
from hyperpod.onnode.save.tree import walk
from hyperpod.portable.batches import batched, in_order
from hyperpod.portable.hsm import RELEASED, LustreFile, is_archived, read_flags
from hyperpod.programs import attempt, complaint
from hyperpod.waiting import ticks

AT_ONCE, BATCH = 16, 500  # each call waits for the metadata server, so many run side by side


class Expected(NamedTuple):
    """A file as it should be found; a mode or time of None is any."""

    path: str
    mode: int | None
    size: int | None  # None if it should be gone
    mtime: int | None = None  # Lustre keeps whole seconds
    since: int = 0  # for what was just sent: a time, by the cluster's clock, before it was


def in_batches(work: Callable[[Sequence[Any]], list[Any]], items: Sequence[Any]) -> list[Any]:
    return [result for batch in in_order(work, batched(items, BATCH), AT_ONCE) for result in batch]


def hsm_flags(paths: Sequence[str]) -> list[int]:
    return read_flags(list(paths), strict=True)


def list_files(path: str) -> list[LustreFile]:
    """The files and symlinks at a path."""

    def describe(paths: Sequence[str]) -> list[LustreFile]:
        found = {path: status for path in paths if (status := status_of(path))}
        regular = [path for path, status in found.items() if stat.S_ISREG(status.st_mode)]
        flags = dict(zip(regular, hsm_flags(regular)))
        flags.update((path, 0) for path, status in found.items() if stat.S_ISLNK(status.st_mode))
        return [LustreFile.of(path, found[path], flags[path]) for path in flags]

    below = [f"{path}/{name}" for name, _ in walk(path, left_out=lambda *_: None) if not name.endswith("/")]
    return in_batches(describe, below or [path])


def space(path: str, user: str = "") -> dict[str, Any]:
    disk = os.statvfs(path)
    try:
        owner = pwd.getpwnam(user)[2:4]
    except KeyError:
        owner = None
    room = [*shutil.disk_usage(path), disk.f_files, disk.f_ffree]
    return {"space": room, "owner": owner, "now": int(time.time())}


def _matches(status: os.stat_result | None, entry: Sequence[Any], uid: int) -> bool:
    path, mode, size, mtime, since = entry
    if size is None or not status:
        return size is None and not status
    if path.endswith("/"):
        return not since or status.st_uid == uid
    same_time = mtime is None or stat.S_ISLNK(status.st_mode) or status.st_mtime_ns // 10**9 == mtime
    return same_time and (status.st_size, status.st_uid) == (size, uid) and mode in (None, status.st_mode)


def differing(entries: Sequence[Expected], uid: int, wait: float) -> list[int]:
    """The indexes of the entries, each an Expected, that are not here as given after waiting for them."""

    def check(indexes: Sequence[int]) -> list[int]:
        wrong, untouched = [], []
        for index in indexes:
            status = status_of(entries[index][0])
            if not _matches(status, entries[index], uid):
                wrong.append(index)
            elif status and stat.S_ISREG(status.st_mode) and status.st_size and status.st_ctime < entries[index][4]:
                untouched.append(index)
        # A file that looks right but is older than its upload holds the old bytes, unless it holds none.
        flags = hsm_flags([entries[index][0] for index in untouched])
        return wrong + [index for place, index in enumerate(untouched) if not flags[place] & RELEASED]

    left = list(range(len(entries)))
    for _ in ticks(wait):
        if not (left := in_batches(check, left)):
            break
    return left


def altered(entries: Sequence[Expected], uid: int, count_gone: bool) -> list[int]:
    """Which entries were changed here. Only Lustre's flags show a change that keeps the size."""
    changed = set(differing(entries, uid, 0))
    kept = [index for index, entry in enumerate(entries) if index not in changed and entry[2]]
    files = in_batches(lambda some: [i for i in some if not os.path.islink(entries[i][0])], kept)
    flags = in_batches(hsm_flags, [entries[index][0] for index in files])
    changed.update(index for place, index in enumerate(files) if not is_archived(flags[place]))
    return [index for index in sorted(changed) if count_gone or status_of(entries[index][0])]


def restore(paths: list[str]) -> None:
    def ask(some: Sequence[str]) -> list[None]:
        done = attempt(["lfs", "hsm_restore", *some], timeout=3600)
        if done.returncode and len(some) > 1:  # one bad file fails its whole batch
            return ask(some[: len(some) // 2]) + ask(some[len(some) // 2 :])
        if done.returncode and status_of(some[0]):
            raise HyperPodError(f"lfs hsm_restore: {complaint(done)}")
        return []

    in_batches(ask, paths)


def released(paths: list[str]) -> list[int]:
    return [index for index, flags in enumerate(in_batches(hsm_flags, paths)) if flags & RELEASED]
