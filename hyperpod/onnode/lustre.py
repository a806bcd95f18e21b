"""Runs as root on a node, with the standard library of Python 3.8, and reports what Lustre holds."""

from __future__ import annotations

import base64
import json
import os
import pwd
import stat
import subprocess
import sys
import time
import zlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

DIRTY, RELEASED, ARCHIVED = 0x2, 0x4, 0x8  # Lustre's HSM flags
AT_ONCE, BATCH = 16, 500  # each call waits for the metadata server, so many run side by side


def pack(value: object) -> str:
    """The way to a node carries 0.6 MiB a second, and lists of paths shrink tenfold."""
    return base64.b64encode(zlib.compress(json.dumps(value, separators=(",", ":")).encode())).decode()


def unpack(text: str) -> Any:
    return json.loads(zlib.decompress(base64.b64decode(text)))


def is_exported(flags: int) -> bool:
    return flags & (ARCHIVED | DIRTY) == ARCHIVED


def in_batches(work: Callable[[Sequence[Any]], list[Any]], items: Sequence[Any]) -> list[Any]:
    with ThreadPoolExecutor(AT_ONCE) as pool:
        batches = pool.map(work, (items[start : start + BATCH] for start in range(0, len(items), BATCH)))
        return [result for batch in batches for result in batch]


def status_of(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None


def hsm_flags(paths: Sequence[str]) -> list[int]:
    """A name may hold anything, even a line like lfs's own, so the output is read against the names."""
    flags: list[int] = []
    while len(flags) < len(paths):
        rest = paths[len(flags) :]
        done = subprocess.run(["lfs", "hsm_state", *rest], capture_output=True)
        position = 0
        for path in rest:
            head = os.fsencode(path) + b": (0x"
            if not done.stdout.startswith(head, position):
                if status_of(path):
                    sys.exit(f"lfs hsm_state: {done.stderr.decode(errors='replace').strip()}")
                flags.append(0)  # deleted meanwhile
                break
            position += len(head)
            flags.append(int(done.stdout[position : position + 8], 16))
            position = done.stdout.index(b"\n", position) + 1
    return flags


def space(path: str, user: str = "") -> dict[str, Any]:
    disk = os.statvfs(path)
    try:
        owner = pwd.getpwnam(user)[2:4]
    except KeyError:
        owner = None
    room = {"bytes": disk.f_blocks * disk.f_frsize, "free_bytes": disk.f_bavail * disk.f_frsize}
    room["used_bytes"] = (disk.f_blocks - disk.f_bfree) * disk.f_frsize
    room.update(inodes=disk.f_files, free_inodes=disk.f_ffree)
    return {"space": room, "owner": owner, "now": int(time.time())}


def survey(path: str) -> list[tuple[str, int, int, int]]:
    """Path, size, flags and time of writing of each file and symlink. A symlink has no flags, and gets -1."""

    def read(folder: str) -> tuple[list[str], list[tuple[str, os.stat_result]]]:
        try:
            names = [f"{folder}/{name}" for name in os.listdir(folder)]
        except FileNotFoundError:
            names = []
        found = [(name, status) for name in names if (status := status_of(name))]
        return [name for name, status in found if stat.S_ISDIR(status.st_mode)], found

    top = status_of(path)
    found, folders = ([], [path]) if os.path.isdir(path) else ([(path, top)] if top else [], [])
    with ThreadPoolExecutor(AT_ONCE) as pool:
        while folders:
            level = list(pool.map(read, folders))
            folders = [folder for below, _ in level for folder in below]
            found += [entry for _, entries in level for entry in entries]
    files = [(name, status) for name, status in found if stat.S_ISREG(status.st_mode)]
    flags = in_batches(hsm_flags, [name for name, _ in files])
    rows = [(name, status.st_size, flags[index], _written(status)) for index, (name, status) in enumerate(files)]
    return rows + [(name, status.st_size, -1, 0) for name, status in found if stat.S_ISLNK(status.st_mode)]


def _written(status: os.stat_result) -> int:
    """An mtime later than the ctime came with the object, from some other clock."""
    return int(status.st_mtime) if status.st_mtime <= status.st_ctime else 0


def _matches(status: os.stat_result | None, entry: Sequence[Any], uid: int) -> bool:
    path, mode, size, mtime, since = entry
    if size is None or not status:
        return size is None and not status
    if path.endswith("/"):
        return not since or status.st_uid == uid
    same_time = mtime is None or stat.S_ISLNK(status.st_mode) or status.st_mtime_ns // 10**9 == mtime
    return same_time and (status.st_size, status.st_uid) == (size, uid) and mode in (None, status.st_mode)


def differing(entries: list[Any], uid: int, wait: float) -> list[int]:
    """The indexes of the entries, which are lustre.Expected's, that are not here as given after waiting for them."""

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

    deadline, left = time.monotonic() + wait, in_batches(check, range(len(entries)))
    while left and time.monotonic() < deadline:
        time.sleep(0.2)
        left = in_batches(check, left)
    return left


def altered(entries: list[Any], uid: int) -> dict[str, list[int]]:
    """Which entries have gone, and which were changed here. Only Lustre's flags show a change that keeps the size."""
    changed = set(differing(entries, uid, 0))
    gone = {index for index in changed if not status_of(entries[index][0])}
    kept = [index for index, entry in enumerate(entries) if index not in changed and entry[2]]
    files = in_batches(lambda some: [i for i in some if not os.path.islink(entries[i][0])], kept)
    flags = in_batches(hsm_flags, [entries[index][0] for index in files])
    changed.update(index for place, index in enumerate(files) if not is_exported(flags[place]))
    return {"gone": sorted(gone), "changed": sorted(changed - gone)}


def restore(paths: list[str]) -> None:
    def ask(some: Sequence[str]) -> list[None]:
        done = subprocess.run(["lfs", "hsm_restore", *some], capture_output=True)
        if done.returncode and len(some) > 1:  # one bad file fails its whole batch
            return ask(some[: len(some) // 2]) + ask(some[len(some) // 2 :])
        if done.returncode and status_of(some[0]):
            sys.exit(f"lfs hsm_restore: {done.stderr.decode(errors='replace').strip()}")
        return []

    in_batches(ask, paths)


def released(paths: list[str]) -> list[int]:
    return [index for index, flags in enumerate(in_batches(hsm_flags, paths)) if flags & RELEASED]


if __name__ == "__main__":
    operation, arguments = unpack(json.load(sys.stdin))
    json.dump(pack(globals()[operation](**arguments)), sys.stdout)
