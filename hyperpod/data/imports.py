"""The part of a push that involves the running cluster: what is there before, and that everything arrives."""

import time
from collections.abc import Callable, Container, Sequence
from itertools import chain
from typing import NamedTuple

from hyperpod.data.lustre import BATCH, Lustre
from hyperpod.data.tree import Source
from hyperpod.errors import HyperPodError
from hyperpod.onnode.lustre import Expected
from hyperpod.portable.batches import batched
from hyperpod.progress import Progress
from hyperpod.wording import count_text, indented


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
