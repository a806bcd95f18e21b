"""Which files under a link are in S3. Only proof counts: a state that cannot be read is "not yet"."""

import os
import re
import stat
import subprocess
from collections.abc import Mapping

from ..aws import AwsError
from .keys import fits_a_key
from .store import Listed, Store, md5
from .task import Link, Task
from .tree import size_of

DIRTY, RELEASED, ARCHIVED, LOST = 0x2, 0x4, 0x8, 0x40
CLOCK_SKEW = 60
_FLAGS = re.compile(rb": \(0x([0-9a-f]+)\)[^\n]*\n")


def parse_states(files: list[str], output: bytes) -> list[int]:
    """The flags of the first files, as far as `lfs hsm_state` has answered in order. Names may hold anything."""
    flags, position = [], 0
    for name in map(os.fsencode, files):
        match = _FLAGS.match(output, position + len(name)) if output.startswith(name, position) else None
        if not match:
            break
        flags.append(int(match[1], 16))
        position = match.end()
    return flags


def hsm_states(root: str, paths: list[str]) -> dict[str, int]:
    files, states = [f"{root}/{path}" for path in paths], list[int]()
    while rest := files[len(states) :]:
        try:
            lfs = subprocess.run(["lfs", "hsm_state", *rest], capture_output=True, timeout=600)
        except (OSError, subprocess.TimeoutExpired):
            break
        answered = parse_states(rest, lfs.stdout)
        states += answered + [0] * (len(answered) < len(rest))  # lfs may stop at a file that it cannot read
    return dict.fromkeys(paths, 0) | dict(zip(paths, states, strict=False))


def released(states: Mapping[str, int]) -> set[str]:
    """FSx holds none of their content, so deleting it loses none."""
    return {path for path, flags in states.items() if flags & RELEASED}


def can_export(link: Link, path: str) -> bool:
    return link.export and fits_a_key(link.prefix + path[len(link.folder) :])


def is_in_s3(status: os.stat_result, flags: int, listed: Listed) -> bool:
    """The flags alone will not do: they stay with a file that is renamed, or moved here from another link."""
    if stat.S_ISDIR(status.st_mode):
        return True
    clean = flags & (ARCHIVED | DIRTY | LOST) == ARCHIVED
    return listed.size == size_of(status) and (clean or not status.st_size or stat.S_ISLNK(status.st_mode))


def in_s3(task: Task, store: Store, link: Link, statuses: Mapping[str, os.stat_result]) -> set[str]:
    states = hsm_states(task.root, [path for path, status in statuses.items() if stat.S_ISREG(status.st_mode)])
    names = {path: name for path in statuses if (name := path[len(link.folder) :]) and fits_a_key(link.prefix + name)}
    try:
        listing = store.look_up(link.bucket, link.prefix, names.values())
    except AwsError as error:
        if not 300 <= error.status < 500:
            raise
        return released(states) | {link.folder}
    safe = {link.folder}
    for path, name in names.items():
        status, flags, listed = statuses[path], states.get(path, 0), listing.get(name)
        queued = link.export and task.exported_until and status.st_ctime > task.exported_until - CLOCK_SKEW
        if not listed or not is_in_s3(status, flags, listed) or (queued and not flags & RELEASED):
            continue
        if not (stat.S_ISLNK(status.st_mode) and _points_elsewhere(f"{task.root}/{path}", listed)):
            safe.add(path)
    return safe


def _points_elsewhere(file: str, listed: Listed) -> bool:
    """`latest -> step-200` has the size of `latest -> step-100`, and a symlink has no flags."""
    try:
        return listed.etag != md5(os.readlink(os.fsencode(file))).hex()
    except OSError:
        return True
