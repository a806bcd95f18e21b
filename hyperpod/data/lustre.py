"""The file system as a node of the running cluster sees it, and waiting there for a push to arrive."""

import time
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from hyperpod.access.connection import Connection
from hyperpod.access.runtime import Runtime
from hyperpod.data.tree import Source
from hyperpod.errors import HyperPodError, Progress
from hyperpod.onnode import lustre as on_node
from hyperpod.onnode.lustre import Expected
from hyperpod.portable.batches import batched
from hyperpod.portable.hsm import LustreFile
from hyperpod.portable.posix import Owner
from hyperpod.target import Target
from hyperpod.wording import count_text, indented

BATCH = 20_000  # paths in one call, which bounds both memory and the silence between reports of progress


class Space(NamedTuple):
    bytes: int
    used_bytes: int
    free_bytes: int
    inodes: int
    free_inodes: int


class Lustre:
    def __init__(self, target: Target) -> None:
        self._connection = Connection(target)
        self.asked_at = 0  # when `space` last answered, by the cluster's clock

    def _within(self, seconds: float) -> Runtime:
        return Runtime(self._connection, sudo=True, timeout=seconds)

    def space(self, path: str, user: str = "") -> tuple[Space, Owner | None]:
        """How full the file system is and, in the same round trip, who a user is."""
        reply = self._within(120).call(on_node.space, path, user)
        self.asked_at = reply["now"]
        return Space(*reply["space"]), reply["owner"] and Owner(*reply["owner"])

    def list_files(self, path: str) -> list[LustreFile]:
        return list(map(LustreFile._make, self._within(3600).call(on_node.list_files, path)))

    def altered(self, files: Iterable[Expected], uid: int, count_gone: bool) -> Iterator[str]:
        for batch in batched(files, BATCH):
            yield from (batch[i].path for i in self._within(3600).call(on_node.altered, batch, uid, count_gone))

    def differing(self, files: Sequence[Expected], uid: int, wait: float) -> list[Expected]:
        return [files[index] for index in self._within(3600).call(on_node.differing, files, uid, wait)]

    def restore(self, files: Sequence[LustreFile], timeout: float) -> None:
        for batch in batched(files, BATCH):
            self._within(timeout).call(on_node.restore, [file.path for file in batch])

    def released(self, files: Sequence[LustreFile], timeout: float) -> Iterator[LustreFile]:
        for batch in batched(files, BATCH):
            yield from (batch[i] for i in self._within(timeout).call(on_node.released, [file.path for file in batch]))


class Imports(NamedTuple):
    lustre: Lustre
    source: Source
    root: str  # the destination as a node sees it, with a trailing slash
    uid: int

    def altered(self, planned: Container[str], export: bool) -> list[str]:
        """Files that S3 has right but the cluster does not: their change or removal is not exported, or not yet.

        Where removals are exported, a missing file is more likely still to be imported, which a new upload would delay.
        """
        files = (self._expected(path, just_sent=False) for path in self.source.tree if path not in planned)
        return [path.removeprefix(self.root) for path in self.lustre.altered(files, self.uid, count_gone=not export)]

    def wait(
        self,
        sent: Container[str],
        deleted: Sequence[str],
        patience: float,
        stalled: Callable[[list[str]], None],
        progress: Progress,
    ) -> None:
        """FSx imports a few hundred files a second, so give up only when none has appeared for `patience` seconds."""
        as_sent = self.source.in_order(list(self.source.tree))  # which is about the order of import
        gone = [Expected(self.root + path, None, None) for path in deleted if path[-1] != "/"]
        progress.begin("Waiting for FSx", len(self.source.tree) + len(gone), 0)
        for left in batched(chain((self._expected(path, path in sent) for path in as_sent), gone), BATCH):
            deadline = time.monotonic() + patience
            while left:
                before, left = len(left), self.lustre.differing(left, self.uid, min(patience, 2))
                progress.files += before - len(left)
                if len(left) < before:
                    deadline = time.monotonic() + patience
                elif time.monotonic() < deadline:
                    stalled([file.path.removeprefix(self.root) for file in left if file.size is not None])
                else:
                    raise HyperPodError(
                        f"everything is uploaded, but after {patience:g} seconds the cluster still does not show "
                        f"{count_text(len(left))} as sent or deleted:{indented([file.path for file in left])}",
                        "FSx may be behind: follow it with `hp data status`, or push again with a longer --wait",
                    )

    def _expected(self, path: str, just_sent: bool) -> Expected:
        mode, size, mtime_ns, _, _ = self.source.entry(path)
        known, since = self.source.knows_modes, self.lustre.asked_at if just_sent else 0
        mtime = max(mtime_ns, 0) // 10**9 if known and just_sent else None
        return Expected(self.root + path, mode if known else None, size, mtime, since)
