"""The file system as a node of the running cluster sees it."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from hyperpod.access.runtime import Runtime
from hyperpod.onnode import lustre as on_node
from hyperpod.onnode.lustre import Expected
from hyperpod.portable.batches import batched
from hyperpod.portable.hsm import LustreFile
from hyperpod.portable.posix import Owner
from hyperpod.target import Target

BATCH = 20_000  # paths in one call, which bounds both memory and the silence between reports of progress


class Space(NamedTuple):
    bytes: int
    used_bytes: int
    free_bytes: int
    inodes: int
    free_inodes: int


class Lustre:
    def __init__(self, target: Target) -> None:
        from hyperpod.access.connection import connect  # a push to an s3:// URL does without

        self._connection = connect(target)
        self.asked_at = 0  # when `space` last answered, by the cluster's clock

    def _within(self, seconds: float) -> Runtime:
        return Runtime(self._connection, sudo=True, timeout=seconds)

    def space(self, path: str, user: str = "") -> tuple[Space, Owner | None]:
        """How full the file system is and, in the same round trip, who a user is."""
        reply = self._within(120).call(on_node.space, path, user)
        self.asked_at = reply["now"]
        return Space(**reply["space"]), reply["owner"] and Owner(*reply["owner"])

    def list_files(self, path: str) -> list[LustreFile]:
        return list(map(LustreFile._make, self._within(3600).call(on_node.list_files, path)))

    def altered(self, files: Iterable[Expected], uid: int, count_gone: bool) -> Iterator[str]:
        for batch in batched(files, BATCH):
            reply = self._within(3600).call(on_node.altered, batch, uid)
            yield from (batch[index].path for index in reply["changed"] + (reply["gone"] if count_gone else []))

    def differing(self, files: Sequence[Expected], uid: int, wait: float) -> list[Expected]:
        return [files[index] for index in self._within(3600).call(on_node.differing, files, uid, wait)]

    def restore(self, files: Sequence[LustreFile], timeout: float) -> None:
        for batch in batched(files, BATCH):
            self._within(timeout).call(on_node.restore, [file.path for file in batch])

    def released(self, files: Sequence[LustreFile], timeout: float) -> Iterator[LustreFile]:
        for batch in batched(files, BATCH):
            yield from (batch[i] for i in self._within(timeout).call(on_node.released, [file.path for file in batch]))
