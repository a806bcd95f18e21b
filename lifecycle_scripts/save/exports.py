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


def _lfs(command: str, files: list[str]) -> bytes:
    return subprocess.run(["lfs", command, *files], stdin=subprocess.DEVNULL, capture_output=True, timeout=600).stdout


def hsm_states(files: list[str]) -> list[int]:
    states: list[int] = []
    while rest := files[len(states) :]:
        try:
            answered = parse_states(rest, _lfs("hsm_state", rest))
        except (OSError, subprocess.TimeoutExpired):
            return states + [0] * len(rest)
        states += answered + [0] * (len(answered) < len(rest))  # lfs may stop at a file that it cannot read
    return states


def can_export(link: Link, path: str) -> bool:
    return link.export and fits_a_key(link.prefix + path[len(link.folder) :])


def is_in_s3(status: os.stat_result, flags: int, listed: Listed | None) -> bool:
    """The flags alone will not do: they stay with a file that is renamed, or moved here from another link."""
    if listed is None or stat.S_ISDIR(status.st_mode):
        return listed is not None
    clean = flags & (ARCHIVED | DIRTY | LOST) == ARCHIVED
    return listed.size == size_of(status) and (clean or not status.st_size or stat.S_ISLNK(status.st_mode))


def in_s3(task: Task, store: Store, link: Link, statuses: Mapping[str, os.stat_result]) -> set[str]:
    regular = [path for path, status in statuses.items() if stat.S_ISREG(status.st_mode)]
    flags = dict(zip(regular, hsm_states([f"{task.root}/{path}" for path in regular]), strict=True))
    released = {path for path in regular if flags[path] & RELEASED}
    names = {path: name for path in statuses if (name := path[len(link.folder) :]) and fits_a_key(link.prefix + name)}
    try:
        listing = store.look_up(link.bucket, link.prefix, names.values())
    except AwsError as error:
        if not 300 <= error.status < 500:
            raise
        return released | {link.folder}  # FSx holds none of their content, so deleting it loses none
    safe = {path for path, name in names.items() if is_in_s3(statuses[path], flags.get(path, 0), listing.get(name))}
    if link.export and task.exported_until:
        safe = {path for path in safe if path in released or statuses[path].st_ctime < task.exported_until - CLOCK_SKEW}
    links = {path for path in safe if stat.S_ISLNK(statuses[path].st_mode)}
    return safe - {path for path in links if _points_elsewhere(f"{task.root}/{path}", listing[names[path]])} | {
        link.folder
    }


def _points_elsewhere(file: str, listed: Listed) -> bool:
    """`latest -> step-200` has the size of `latest -> step-100`, and a symlink has no flags."""
    try:
        return listed.etag != md5(os.readlink(os.fsencode(file))).hex()
    except OSError:
        return True
