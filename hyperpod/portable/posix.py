"""The object metadata from which FSx takes a file's type, mode, owner and time."""

from __future__ import annotations

import re
import stat
from collections.abc import Mapping
from typing import NamedTuple

_PREFIX = "x-amz-meta-file-"
FOLDER_MODE = stat.S_IFDIR | 0o755
FILE_MODE = stat.S_IFREG | 0o644
LINK_MODE = stat.S_IFLNK | 0o777


class Owner(NamedTuple):
    uid: int
    gid: int


UBUNTU = Owner(1000, 1000)


class Posix(NamedTuple):
    """What an object says of itself; None where it is silent or makes no sense."""

    mode: int | None
    owner: Owner | None
    mtime_ns: int | None


def posix_headers(mode: int, owner: Owner, mtime_ns: int) -> list[tuple[str, str]]:
    time = f"{max(mtime_ns, 0)}ns"  # without the suffix FSx reads milliseconds
    return [
        (_PREFIX + "permissions", f"{mode:07o}"),
        (_PREFIX + "owner", str(owner.uid)),
        (_PREFIX + "group", str(owner.gid)),
        (_PREFIX + "mtime", time),
        (_PREFIX + "atime", time),
    ]


def read_posix(headers: Mapping[str, str]) -> Posix:
    mode, uid, gid = (headers.get(_PREFIX + name, "") for name in ("permissions", "owner", "group"))
    time = re.fullmatch(r"([0-9]{1,19})ns|([0-9]{1,13})", headers.get(_PREFIX + "mtime", ""))
    return Posix(
        int(mode, 8) & 0o177777 if re.fullmatch("[0-7]+", mode) else None,
        Owner(int(uid), int(gid)) if uid.isdecimal() and gid.isdecimal() else None,
        (int(time[1]) if time[1] else int(time[2]) * 10**6) if time else None,
    )


def usable_mode(mode: int) -> int:
    """The owner can always fill a folder, and nothing arrives setuid or setgid but a folder's group."""
    if stat.S_ISDIR(mode):
        return (mode | 0o700) & ~stat.S_ISUID
    return LINK_MODE if stat.S_ISLNK(mode) else stat.S_IFREG | mode & 0o777
