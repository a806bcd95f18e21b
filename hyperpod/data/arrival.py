"""The part of a push that involves the running cluster: what is there before, and that everything arrives."""

import time
from collections.abc import Iterable, Sequence

from hyperpod.data.lustre import Expected, Lustre, batches
from hyperpod.data.progress import Progress, count_text, some
from hyperpod.data.tree import Source
from hyperpod.errors import HyperPodError


def expected(source: Source, root: str, path: str, with_time: bool) -> Expected:
    mode, size, mtime_ns, _, _ = source.entry(path)
    if not source.knows_modes:
        return Expected(root + path, None, size, None)
    return Expected(root + path, mode, size, max(mtime_ns, 0) // 10**9 if with_time else None)


def altered_there(lustre: Lustre, source: Source, root: str, paths: Iterable[str], uid: int, export: bool) -> list[str]:
    """Files that S3 has right but the cluster does not: their change or removal was not exported, or not yet.

    Where removals are exported, a missing file is likely still to be imported; sending it again would delay that.
    """
    files = (expected(source, root, path, with_time=False) for path in paths)
    return [path.removeprefix(root) for path in lustre.altered(files, uid, count_gone=not export)]


def await_arrival(lustre: Lustre, files: Iterable[Expected], uid: int, patience: float, progress: Progress) -> None:
    """FSx imports a few hundred files a second, so give up only when none has appeared for `patience` seconds."""
    for batch in batches(files):
        left: Sequence[Expected] = batch
        deadline = time.monotonic() + patience
        while left:
            before, left = len(left), lustre.differing(left, uid, min(max(deadline - time.monotonic(), 0), 3))
            progress.files += before - len(left)
            if len(left) < before:
                deadline = time.monotonic() + patience
            elif time.monotonic() >= deadline:
                raise HyperPodError(
                    f"everything is uploaded, but after {patience:g} seconds the cluster still does not show "
                    f"{count_text(len(left))} as sent:{some([file.path for file in left])}",
                    "FSx may be behind: follow it with `hp data status`, or push again with a longer --wait",
                )
