"""Which files under a link are in S3. Only proof counts: a state that cannot be read is "not yet"."""

from __future__ import annotations

import os
import stat
import time
from collections.abc import Mapping
from contextlib import closing, suppress

from hyperpod.lifecycle_scripts.aws import AwsError
from hyperpod.onnode.save.store import fits_a_key
from hyperpod.onnode.save.tree import Changed, Content
from hyperpod.onnode.save.workers import Link, Worker
from hyperpod.portable.hsm import CLOCK_SKEW, RELEASED, InS3, LustreFile, judge_file, read_flags


def hsm_states(root: str, paths: list[str]) -> dict[str, int]:
    return dict(zip(paths, read_flags([f"{root}/{path}" for path in paths])))


def released(states: Mapping[str, int]) -> set[str]:
    """FSx holds none of their content, so deleting it loses none."""
    return {path for path, flags in states.items() if flags & RELEASED}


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
        if not listed or stat.S_ISDIR(status.st_mode):
            return listed is not None
        verdict = judge_file(file := LustreFile.of(path, status, flags), listed.size, listed.modified, time.time())
        queued = link.export and task.exported_until and status.st_ctime > task.exported_until - CLOCK_SKEW
        if verdict is InS3.NO or (queued and file.loaded):
            return False
        if verdict is InS3.YES:
            return True
        with suppress(Changed, OSError), closing(Content(f"{task.root}/{path}", status)) as content:
            return worker.store.matches(content, listed)
        return False

    return {path for path, safe in worker.each(lambda path: (path, is_safe(path)), names) if safe} | {link.folder}
