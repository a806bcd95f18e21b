"""What is to be pushed, whatever it comes from, and the names in it that FSx could not import."""

import re
import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from hyperpod.errors import UsageError
from hyperpod.portable.posix import Owner
from hyperpod.portable.s3 import S3Url, is_path, parents
from hyperpod.s3.client import S3, Steps
from hyperpod.s3.objects import Count, Stored

LONGEST_KEY, LONGEST_NAME = 1024, 255  # in bytes
STATE = struct.Struct("<IqqqQ")

Excluded = Callable[[str], bool]


class Entry(NamedTuple):
    """A million of these would take 250 MB, so a tree holds them packed, as STATE."""

    mode: int
    size: int
    mtime_ns: int
    ctime_ns: int  # 0 if it cannot be relied on to move at the next change
    position: int  # the inode, or the offset in an archive


class Content(NamedTuple):
    """What it takes a read or a request to learn."""

    mode: int
    mtime_ns: int
    checksum: str | None
    etag: str | None = None


class Source(ABC):
    """Paths are relative, and a folder's ends in a slash, as its key does."""

    knows_modes = True  # without `describe`

    def __init__(self, name: str) -> None:
        self.name = name
        self.tree: dict[str, bytes] = {}
        self.single: str | None = None  # its name, when the source is one file
        self.problems: list[str] = []
        self.warnings: list[str] = []

    def entry(self, path: str) -> Entry:
        return Entry._make(STATE.unpack(self.tree[path]))

    def rename_single(self, name: str) -> None:
        self.tree, self.single = dict.fromkeys([name], *self.tree.values()), name

    def close(self) -> None:
        self.tree.clear()

    def in_order(self, paths: list[str]) -> Iterable[str]:
        """Parents come first, or FSx would show them as root's for a moment."""
        return sorted(paths)

    @abstractmethod
    def describe(self, path: str) -> Steps[Content]: ...

    @abstractmethod
    def send(self, s3: S3, path: str, url: S3Url, owner: Owner, count: Count) -> Steps[Stored]: ...


def exclusion(patterns: Sequence[str]) -> Excluded | None:
    """Patterns are as in .gitignore."""
    if not patterns:
        return None
    import pathspec

    lines = [re.sub(r"^\./", "/", pattern).replace("#", r"\#") for pattern in patterns]
    try:
        return pathspec.GitIgnoreSpec.from_lines(lines).match_file
    except ValueError as error:
        raise UsageError(f"--exclude: {error}", "write patterns as in .gitignore") from error


def is_excluded(excluded: Excluded | None, path: str) -> bool:
    """For a path that no walk has reached through its folders."""
    return excluded is not None and any(map(excluded, (path, *parents(path))))


def name_problem(key: str) -> str | None:
    try:
        encoded = key.encode()
    except UnicodeEncodeError:
        return "the name is not UTF-8"
    if len(encoded) > LONGEST_KEY:
        return f"its S3 key would be longer than {LONGEST_KEY} bytes"
    if max(map(len, encoded.split(b"/"))) > LONGEST_NAME:
        return f"a name in it is longer than {LONGEST_NAME} bytes"
    return None if is_path(key) else "it has an empty, `.` or `..` part"


def unimportable(tree: Mapping[str, bytes], prefix: str) -> Iterator[str]:
    """Sources see to the shape of their paths, so only long and non-ASCII ones need a closer look."""
    surely_fits = min(LONGEST_NAME, LONGEST_KEY - len(prefix.encode()))
    for path in tree:
        if (len(path) > surely_fits or not path.isascii()) and (problem := name_problem(prefix + path)):
            yield f"{path}: {problem}"
        if path[-1] == "/" and path[:-1] in tree:
            yield f"{path[:-1]}: it is both a folder and a file or symlink"


def count_files(paths: Iterable[str]) -> int:
    """Folders, whose paths end in a slash, are not counted."""
    return sum(path[-1] != "/" for path in paths)
