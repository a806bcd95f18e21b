"""The file system as a node of the running cluster sees it."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from hyperpod.onnode import lustre
from hyperpod.portable.posix import Owner
from hyperpod.target import Target

_BATCH = 20_000  # paths in one call, which bounds both memory and the silence between reports of progress
Item = TypeVar("Item")


class Space(NamedTuple):
    bytes: int
    used_bytes: int
    free_bytes: int
    inodes: int
    free_inodes: int


class LustreFile(NamedTuple):
    path: str
    size: int
    flags: int
    written: int = 0  # in seconds; 0 if not known

    @property
    def loaded(self) -> bool:
        return self.flags < 0 or not self.flags & lustre.RELEASED

    @property
    def modified(self) -> bool:
        """Written on the cluster and not exported since."""
        return self.flags >= 0 and not lustre.is_exported(self.flags)


class Expected(NamedTuple):
    """A file as it should be found; a mode or time of None is any."""

    path: str
    mode: int | None
    size: int | None  # None if it should be gone
    mtime: int | None = None  # Lustre keeps whole seconds
    since: int = 0  # for what was just sent: a time, by the cluster's clock, before it was


class Lustre:
    def __init__(self, target: Target) -> None:
        from hyperpod.access.connection import connect  # a push to an s3:// URL does without

        self._connection = connect(target)
        self.asked_at = 0  # when `space` last answered, by the cluster's clock

    def _call(self, operation: str, timeout: float = 3600, **arguments: Any) -> Any:
        request = lustre.pack([operation, arguments])
        return lustre.unpack(self._connection.call(Path(lustre.__file__), request, sudo=True, timeout=timeout))

    def space(self, path: str, user: str = "") -> tuple[Space, Owner | None]:
        """How full the file system is and, in the same round trip, who a user is."""
        reply = self._call("space", 120, path=path, user=user)
        self.asked_at = reply["now"]
        return Space(**reply["space"]), reply["owner"] and Owner(*reply["owner"])

    def survey(self, path: str) -> list[LustreFile]:
        return list(map(LustreFile._make, self._call("survey", path=path)))

    def altered(self, files: Iterable[Expected], uid: int, count_gone: bool) -> Iterator[str]:
        for batch in batches(files):
            reply = self._call("altered", entries=batch, uid=uid)
            yield from (batch[index].path for index in reply["changed"] + reply["gone"] * count_gone)

    def differing(self, files: Sequence[Expected], uid: int, wait: float) -> list[Expected]:
        return [files[index] for index in self._call("differing", entries=files, uid=uid, wait=wait)]

    def restore(self, files: Sequence[LustreFile], timeout: float) -> None:
        self._call("restore", timeout, paths=[file.path for file in files])

    def released(self, files: Sequence[LustreFile], timeout: float) -> list[LustreFile]:
        return [files[index] for index in self._call("released", timeout, paths=[file.path for file in files])]


def batches(items: Iterable[Item]) -> Iterator[list[Item]]:
    remaining = iter(items)
    while batch := list(islice(remaining, _BATCH)):
        yield batch
