"""Every link of a sandbox, and the one thread that keeps them in step."""

import logging
import shutil
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from hyperpod.sandbox.lustre.link import Link

SHORTEST_PAUSE = 0.2
REST_PER_SCAN = 40  # rest this many times as long as a scan took, so that a large idle tree stays cheap

log = logging.getLogger(__name__)


class Links:
    """`folder` is the sandbox's: a file system is `folder/fsx/<id>`."""

    def __init__(self, folder: Path, s3_client_factory: Callable[[], Any]) -> None:
        self.lag = 0.0  # seconds that each import, export and restore waits; infinity holds them all
        self.stuck: Sequence[str] = ()  # patterns of file names that never restore or export
        self._folder, self._s3_client_factory = folder, s3_client_factory
        self._links: dict[str, Link] = {}
        self._lock = threading.Lock()
        self._wake = threading.Event()
        self._thread: threading.Thread | None = None

    def add(self, association: dict[str, Any]) -> None:
        """Start a link, given as DescribeDataRepositoryAssociations shows it. Adding it again changes its policies."""
        with self._lock:
            if link := self._links.get(association["AssociationId"]):
                link.association = association
                return
            file_system = self._folder / "fsx" / association["FileSystemId"]
            link = Link(association, file_system, self._s3_client_factory())
            self._links[association["AssociationId"]] = link
            link.start()
            if self._thread is None:
                self._thread = threading.Thread(target=self._run, name="links", daemon=True)
                self._thread.start()

    def remove(self, association_id: str, delete_data: bool = False) -> None:
        """Whatever is still queued is lost, as on AWS."""
        with self._lock:
            link = self._links.pop(association_id, None)
        if link and delete_data:
            shutil.rmtree(link.root, ignore_errors=True)

    def notify(self, bucket: str, key: str = "") -> None:
        """S3's event notification: this key was written or deleted. No key means that several may be deleted."""
        for link in list(self._links.values()):
            if link.notify(bucket, key):
                self._wake.set()

    def oldest_queued(self, file_system_id: str, publisher: str = "AutoExport") -> float:
        """The metric AgeOfOldestQueuedMessage, in seconds."""
        links = [link for link in list(self._links.values()) if link.association["FileSystemId"] == file_system_id]
        queues = [link.exports if publisher == "AutoExport" else link.imports for link in links]
        return max((time.monotonic() - since for queue in queues for since in list(queue.values())), default=0.0)

    def step(self) -> float:
        """Do all that is due, and return the CPU time that went into looking for changes."""
        with self._lock:
            start = time.thread_time()
            for link in self._links.values():
                link.scan()
            cost = time.thread_time() - start
            for link in self._links.values():
                link.work(time.monotonic() - self.lag, self.stuck)
        return cost

    def _run(self) -> None:
        pause = SHORTEST_PAUSE
        while True:
            if self._wake.wait(pause):
                time.sleep(0.05)  # let a burst of uploads gather
                self._wake.clear()
            with self._lock:
                if not self._links:
                    self._thread = None
                    return
            try:
                pause = max(SHORTEST_PAUSE, REST_PER_SCAN * self.step())
            except Exception:
                log.exception("a link failed; trying again")
                pause = 5
