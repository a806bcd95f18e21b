"""What Lustre knows of a linked file's copy in S3, and the one answer to "is this file in S3?"."""

from __future__ import annotations

import os
import re
import stat
from enum import Enum
from typing import NamedTuple

from hyperpod.errors import HyperPodError
from hyperpod.files import status_of
from hyperpod.programs import attempt, complaint

DIRTY, RELEASED, ARCHIVED, LOST = 0x2, 0x4, 0x8, 0x40
CLOCK_SKEW = 60
RECENT_SECONDS = 1800
_FLAGS = re.compile(rb": \(0x([0-9a-f]+)\)[^\n]*\n")


class LustreFile(NamedTuple):
    path: str
    mode: int
    size: int
    mtime: float
    ctime: float
    flags: int  # 0 for all but regular files

    @classmethod
    def of(cls, path: str, status: os.stat_result, flags: int) -> LustreFile:
        return cls(path, status.st_mode, status.st_size, status.st_mtime, status.st_ctime, flags)

    @property
    def loaded(self) -> bool:
        """Else FSx holds none of its content."""
        return not self.flags & RELEASED


class InS3(Enum):
    NO = "Lustre or the bucket says so"
    UNLIKELY = "its content is newer than the object"
    LIKELY = "something has happened to it since the object was written, as at a rename or a first read"
    YES = "proved"


def is_archived(flags: int) -> bool:
    return flags & (ARCHIVED | DIRTY | LOST) == ARCHIVED


def judge_file(file: LustreFile, size: int, written: float, now: float) -> InS3:
    """Whether the object at the file's name, of that size and time of writing, holds the file's content.

    Flags stay with a file that is renamed: after `mv model.tmp model.pt`, flags and size can both fit while S3 still
    has the old model.pt. Only the bytes can settle the two answers in the middle.
    """
    if size != file.size:
        return InS3.NO
    if stat.S_ISLNK(file.mode):  # it has no flags, and step-100 is as long as step-200
        return InS3.LIKELY
    if size and not is_archived(file.flags):
        return InS3.NO
    if not size or not file.loaded or file.ctime < written:
        return InS3.YES
    if written + 2 <= file.mtime <= file.ctime:  # an mtime after the ctime came with the object, from another clock
        return InS3.UNLIKELY
    # A whole dataset that was loaded long ago cannot be read again.
    return InS3.LIKELY if now - file.ctime < RECENT_SECONDS or file.mtime - CLOCK_SKEW >= written else InS3.YES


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


def read_flags(files: list[str], strict: bool = False) -> list[int]:
    """A file whose state cannot be read gets no flag, which proves nothing; if `strict`, it raises."""
    flags: list[int] = []
    while rest := files[len(flags) :]:
        try:
            lfs = attempt(["lfs", "hsm_state", *rest])
        except (HyperPodError, OSError):
            if strict:
                raise
            return flags + [0] * len(rest)
        answered = parse_states(rest, lfs.stdout)
        flags += answered
        if len(answered) < len(rest):  # lfs may stop at a file that it cannot read
            if strict and status_of(rest[len(answered)]):
                raise HyperPodError(f"lfs hsm_state: {complaint(lfs)}")
            flags.append(0)
    return flags
