"""Which files this file system has saved or restored, and as what. It is on the controller's disk.

Losing it costs only time: files are then compared with the bucket by their content.
"""

from __future__ import annotations

import os
import sqlite3
import uuid
from collections.abc import Iterable, Iterator
from typing import Dict, Tuple

from hyperpod.onnode.save.workers import Outcome

Known = Dict[str, Tuple[str, str]]  # path: fingerprint and ETag


class Journal:
    def __init__(self, folder: str) -> None:
        self._file = f"{folder}/journal-1.sqlite"
        try:
            self._open()
        except sqlite3.DatabaseError:
            os.unlink(self._file)
            self._open()
        self.begin_pass()

    def _open(self) -> None:
        self._db = sqlite3.connect(self._file)
        self._db.execute("PRAGMA journal_mode = WAL")
        self._db.execute("PRAGMA synchronous = NORMAL")
        self._db.execute("CREATE TABLE IF NOT EXISTS files (path PRIMARY KEY, fingerprint, etag, pass) WITHOUT ROWID")

    def begin_pass(self) -> None:
        self._pass = uuid.uuid4().bytes[:8]

    def known(self, paths: list[str]) -> Known:
        query = f"SELECT path, fingerprint, etag FROM files WHERE path IN ({','.join('?' * len(paths))})"
        rows = self._db.execute(query, [*map(os.fsencode, paths)])
        return {os.fsdecode(path): (fingerprint, etag) for path, fingerprint, etag in rows}

    def remember(self, outcomes: Iterable[Outcome]) -> None:
        rows = [(os.fsencode(o.path), o.fingerprint, o.etag, self._pass) for o in outcomes if o.etag]
        with self._db:
            self._db.executemany("REPLACE INTO files VALUES (?, ?, ?, ?)", rows)

    def entries(self) -> Iterator[tuple[str, str, bool]]:
        """Each path, its ETag, and whether this pass has seen it."""
        for path, etag, seen in self._db.execute("SELECT path, etag, pass = ? FROM files", [self._pass]):
            yield os.fsdecode(path), etag, bool(seen)

    def close(self) -> None:
        self._db.close()
