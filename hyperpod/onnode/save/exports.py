"""Which files under a link are in S3. Only proof counts: a state that cannot be read is "not yet"."""

import os
import re
import stat
import subprocess
import time
from collections.abc import Mapping
from contextlib import closing, suppress

from hyperpod.lifecycle_scripts.aws import AwsError
from hyperpod.onnode.save.keys import fits_a_key
from hyperpod.onnode.save.store import Listed
from hyperpod.onnode.save.task import Link
from hyperpod.onnode.save.tree import Changed, Content, size_of
from hyperpod.onnode.save.workers import Worker

DIRTY, RELEASED, ARCHIVED, LOST = 0x2, 0x4, 0x8, 0x40
CLOCK_SKEW = 60
RECENT_SECONDS = 1800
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


def may_be_another_file(status: os.stat_result, listed: Listed, now: float) -> bool:
    """After `mv model.tmp model.pt`, flags and size can both fit while S3 still has the old model.pt.

    Only a change that is later than the object can have done that. But loading a file from S3 looks the same, and a
    whole dataset cannot be read again: so the change must also be recent, or the content newer than the object.
    """

    def follows_the_object(moment: float) -> bool:
        return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(max(moment, 0))) >= listed.written[:19]

    if stat.S_ISLNK(status.st_mode):  # it has no flags, and step-100 is as long as step-200
        return True
    recent = now - status.st_ctime < RECENT_SECONDS
    suspect = follows_the_object(status.st_ctime) and (recent or follows_the_object(status.st_mtime - CLOCK_SKEW))
    return suspect and bool(size_of(status))


def in_s3(worker: Worker, link: Link, statuses: Mapping[str, os.stat_result]) -> set[str]:
    task = worker.task
    states = hsm_states(task.root, [path for path, status in statuses.items() if stat.S_ISREG(status.st_mode)])
    names = {path: name for path in statuses if (name := path[len(link.folder) :]) and fits_a_key(link.prefix + name)}
    try:
        listing = worker.store.look_up(link.bucket, link.prefix, names.values())
    except AwsError as error:
        if not 300 <= error.status < 500:
            raise
        return released(states) | {link.folder}

    def is_safe(path: str) -> bool:
        status, flags, listed = statuses[path], states.get(path, 0), listing.get(names[path])
        if not listed or not is_in_s3(status, flags, listed):
            return False
        if flags & RELEASED:
            return True
        if link.export and task.exported_until and status.st_ctime > task.exported_until - CLOCK_SKEW:
            return False
        if not may_be_another_file(status, listed, time.time()):
            return True
        with suppress(Changed, OSError), closing(Content(f"{task.root}/{path}", status)) as content:
            return worker.store.matches(content, listed)
        return False

    return {path for path, safe in worker.each(lambda path: (path, is_safe(path)), names) if safe} | {link.folder}
