"""One data repository association: what it imports and exports, and when."""

import fnmatch
import logging
import os
import stat
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from botocore.exceptions import ClientError

from hyperpod.sandbox.lustre import files

log = logging.getLogger(__name__)


class Agreed(NamedTuple):
    """A path as it was when S3 and the file system last agreed on it."""

    etag: str
    digest: str
    status: os.stat_result


class Link:
    """Paths are relative to the link, and a directory's ends in a slash, so `prefix + path` is the key."""

    def __init__(self, association: dict[str, Any], file_system: Path, s3: Any) -> None:
        self.association, self._s3 = association, s3
        self.root = file_system.resolve() / association["FileSystemPath"].strip("/")
        self._staging = file_system.resolve().parent / "importing"
        self._bucket, _, prefix = association["DataRepositoryPath"].removeprefix("s3://").partition("/")
        self._prefix = prefix.rstrip("/") + "/" if prefix else ""
        self._agreed: dict[str, Agreed] = {}
        self._examined: dict[str, int] = {}  # the ctime of each path when it was last looked into
        self._recount = False
        # Queues of path -> when it was queued
        self.imports: dict[str, float] = {}
        self.exports: dict[str, float] = {}
        self._actions: dict[str, float] = {}

    def start(self) -> None:
        self._staging.mkdir(parents=True, exist_ok=True)
        self.root.mkdir(mode=0o755, parents=True, exist_ok=True)
        if self.association.get("BatchImportMetaDataOnCreate"):
            for path in self._listing():
                self._attempt(self._import, path, {"NEW", "CHANGED"})

    def notify(self, bucket: str, key: str) -> bool:
        if bucket != self._bucket or not self._events("AutoImportPolicy"):
            return False
        if not key:
            self._recount = True
        elif key.startswith(self._prefix):
            self.imports.setdefault(key.removeprefix(self._prefix), time.monotonic())
        return not key or key.startswith(self._prefix)

    def scan(self) -> None:
        now, present = time.monotonic(), dict(files.walk(self.root))
        changed = [path for path, status in present.items() if self._examined.get(path) != status.st_ctime_ns]
        gone = self._examined.keys() - present.keys() - {""}  # the walk leaves out the link's own folder
        for path in changed:
            self._examined[path] = present[path].st_ctime_ns
            if files.hsm(self.root / path).get("action"):
                self._actions.setdefault(path, now)
        for path in gone:
            del self._examined[path]
        if self._events("AutoExportPolicy"):
            for path in (*changed, *gone):
                if path not in present or not self._as_agreed(path, present[path]):
                    self.exports.setdefault(path, now)

    def work(self, due: float, stuck: Sequence[str]) -> None:
        if self.association.get("Lifecycle") == "MISCONFIGURED":
            return
        if self._recount:
            self._recount = False
            for path in self._agreed.keys() - set(self._listing()):
                self.imports.setdefault(path, time.monotonic())
        for path in sorted(_due(self.imports, due, ()), key=lambda path: (path.endswith("/"), -len(path))):
            del self.imports[path]  # first, so that an event that arrives meanwhile is kept
            self._attempt(self._import, path, self._events("AutoImportPolicy"))
        for path in _due(self.exports, due, stuck):
            self._attempt(self._export, path, self._events("AutoExportPolicy"))
            del self.exports[path]
        for path in _due(self._actions, due, stuck):
            del self._actions[path]
            self._attempt(self._act, path)

    def _attempt(self, operation: Any, path: str, *arguments: Any) -> None:
        """FSx too writes one file's failure to its event log and carries on."""
        try:
            operation(path, *arguments)
        except (OSError, ValueError, ClientError) as error:
            log.warning("%s: %r: %s", self.association["AssociationId"], path, error)

    def _events(self, policy: str) -> set[str]:
        return set(self.association.get("S3", {}).get(policy, {}).get("Events", ()))

    def _listing(self) -> Iterator[str]:
        for page in self._s3.get_paginator("list_objects_v2").paginate(Bucket=self._bucket, Prefix=self._prefix):
            yield from (item["Key"].removeprefix(self._prefix) for item in page.get("Contents", ()))

    def _as_agreed(self, path: str, status: os.stat_result) -> bool:
        agreed = self._agreed.get(path)
        if not agreed or files.ownership(agreed.status) != files.ownership(status):
            return False
        return stat.S_ISDIR(status.st_mode) or agreed.status.st_ctime_ns == status.st_ctime_ns

    def _agree(self, path: str, etag: str, digest: str) -> None:
        self._agreed[path] = Agreed(etag, digest, (self.root / path).lstat())
        self._examined.setdefault(path, 0)  # so that its removal is noticed even before the next scan

    def _import(self, path: str, events: set[str]) -> None:
        place = files.place(self.root, path)
        try:
            reply = self._s3.get_object(Bucket=self._bucket, Key=self._prefix + path)
        except self._s3.exceptions.NoSuchKey:
            if "DELETED" in events and path and self._agreed.pop(path, None) is not None:
                files.remove(place)
            return
        with reply["Body"] as body:
            agreed = self._agreed.get(path)
            if agreed and agreed.etag == reply["ETag"] and reply["Metadata"].get("user-agent") == files.USER_AGENT:
                return  # our own export
            if ("CHANGED" if os.path.lexists(place) else "NEW") not in events:
                return
            for parent in files.make_parents(self.root, place):
                self._agree(parent, "", "")
            digest = files.create(place, path[-1:] in ("", "/"), reply["Metadata"], body, self._staging)
        self._agree(path, reply["ETag"], digest)

    def _export(self, path: str, events: set[str]) -> None:
        place, key, agreed = files.place(self.root, path), self._prefix + path, self._agreed.get(path)
        if len(key.encode()) > 1024:
            raise ValueError("the key is longer than 1024 bytes")
        if not files.exists(place, path):
            if "DELETED" in events and self._agreed.pop(path, None) is not None:
                self._s3.delete_object(Bucket=self._bucket, Key=key)
            return
        if ("CHANGED" if agreed else "NEW") not in events:
            return
        with files.closed_content(place) as (status, body):
            if body is None:
                self._examined[path] = 0  # still open for writing: look again
                return
            digest = files.digest(body)
            if agreed and agreed.digest == digest and files.ownership(agreed.status) == files.ownership(status):
                etag = agreed.etag  # a change of timestamps alone is not exported
                released = files.hsm(place).get("released_at")
            else:
                request = {"Bucket": self._bucket, "Key": key, "Body": body, "Metadata": files.metadata(status)}
                etag, released = self._s3.put_object(**request)["ETag"], None
        # At once: if the file has gone meanwhile, the event of our own upload must not bring it back.
        self._agreed[path] = Agreed(etag, digest, status)
        with suppress(FileNotFoundError):
            if (now := place.lstat()).st_ino == status.st_ino:
                files.mark_archived(place, status, released)
                if now.st_ctime_ns == status.st_ctime_ns:  # the mark moves the ctime, and is no change
                    self._agreed[path] = Agreed(etag, digest, place.lstat())

    def _act(self, path: str) -> None:
        """Carry out what `lfs hsm_restore` or `lfs hsm_archive` asked for."""
        place = files.place(self.root, path)
        action = files.hsm(place).get("action")
        files.update_hsm(place, action=None)
        if action == "ARCHIVE":
            self._export(path, {"NEW", "CHANGED"})
        elif action == "RESTORE":
            self._s3.head_object(Bucket=self._bucket, Key=self._prefix + path)  # without the object it stays released
            files.update_hsm(place, released_at=None)


def _due(queue: dict[str, float], due: float, stuck: Sequence[str]) -> list[str]:
    waiting = [path for path, since in list(queue.items()) if since <= due]
    return [path for path in waiting if not any(fnmatch.fnmatchcase(os.path.basename(path), s) for s in stuck)]
