"""A task, and the processes that each take a batch of its paths. One Python cannot fill S3's request rate."""

from __future__ import annotations

import multiprocessing
import os
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, FIRST_EXCEPTION, Future, ProcessPoolExecutor, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, Callable, Dict, NamedTuple, TypeVar

from hyperpod.errors import Progress
from hyperpod.onnode.save.store import Objects, fits_a_key

EXAMPLES = 20
Counts = Dict[str, Dict[str, Any]]  # label: files, size and the first few paths
BATCH = 500
PROCESSES = min(os.cpu_count() or 1, 4)
THREADS = 192 // PROCESSES  # at 30 ms a request, more than S3 admits under one prefix
T = TypeVar("T")
R = TypeVar("R")


class Link(NamedTuple):
    folder: str  # "dataset/"
    bucket: str
    prefix: str
    export: bool

    def can_export(self, path: str) -> bool:
        return self.export and fits_a_key(self.prefix + path[len(self.folder) :])


@dataclass(frozen=True)
class Task:
    action: str
    root: str
    state: str  # a folder on the node's own disk
    region: str
    bucket: str = ""
    stamp: str = ""  # names this save
    links: tuple[Link, ...] = ()
    folder: str = ""  # where to take an inventory; a save takes the whole
    patience: float = 0  # seconds for which exports may stall
    exported_until: float | None = None  # the export queue is stuck at this time: later changes are not in S3

    @classmethod
    def parse(cls, fields: dict[str, Any]) -> Task:
        task = cls(**fields)
        return replace(task, links=tuple(Link(*link) for link in task.links))

    def link_of(self, path: str) -> Link | None:
        return next((link for link in self.links if path.startswith(link.folder)), None)


class Outcome(NamedTuple):
    path: str
    labels: tuple[str, ...]
    size: int = 0
    fingerprint: str = ""  # with the ETag, what the journal should remember
    etag: str = ""
    error: str = ""


class Tally(Counts):
    def add(self, outcomes: Iterable[Outcome]) -> None:
        for outcome in outcomes:
            for label in outcome.labels:
                count = self.get(label) or self.setdefault(label, {"files": 0, "size": 0, "paths": []})
                count["files"] += 1
                count["size"] += outcome.size
                if count["files"] <= EXAMPLES:
                    count["paths"].append(f"{outcome.path} ({outcome.error})" if outcome.error else outcome.path)


class SharedProgress(Progress):
    def __init__(self) -> None:
        super().__init__()
        self.moved = multiprocessing.get_context("spawn").Value("q", 0)  # bytes, which the workers add to


class Worker:
    def __init__(self, task: Task, moved: Any) -> None:
        self.task, self._moved = task, moved
        self.store = Objects(task.region, self._count_bytes)
        self._threads = ThreadPoolExecutor(THREADS)

    def _count_bytes(self, size: int) -> None:
        with self._moved.get_lock():
            self._moved.value += size

    def each(self, work: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """The results, in any order. A future for each item would cost more than checking an unchanged file does."""
        waiting = list(items)
        shared = iter(waiting)
        results: list[R] = []

        def drain() -> None:
            for item in shared:
                results.append(work(item))

        threads = [self._threads.submit(drain) for _ in waiting[:THREADS]]
        done, _ = wait(threads, return_when=FIRST_EXCEPTION)
        waiting.clear()  # after a failure the other threads stop too
        for thread in done:
            thread.result()
        return results


Work = Callable[[Worker, T], "list[Outcome]"]
_worker: Worker


def _begin(task: Task, moved: Any) -> None:
    global _worker
    _worker = Worker(task, moved)
    threading.Thread(target=_die_with_parent, daemon=True).start()


def _die_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _do(work: Work[T], batch: T) -> list[Outcome]:
    return work(_worker, batch)


class Workers(ProcessPoolExecutor):
    def __init__(self, task: Task, progress: SharedProgress) -> None:
        super().__init__(PROCESSES, multiprocessing.get_context("spawn"), _begin, (task, progress.moved))
        self._progress = progress

    def outcomes(self, work: Work[T], batches: Iterable[T]) -> Iterator[list[Outcome]]:
        """Only a few batches exist at a time, so memory does not grow with the number of files."""
        waiting = iter(batches)
        running: set[Future[list[Outcome]]] = set()
        while running := running | {self.submit(_do, work, b) for b in islice(waiting, 2 * PROCESSES - len(running))}:
            done, running = wait(running, return_when=FIRST_COMPLETED)
            for future in done:
                self._progress.files += len(future.result())
                yield future.result()
