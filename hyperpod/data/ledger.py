"""This machine's memory of which files it has found equal to which objects. It only saves time.

A listing shows neither metadata nor checksums, so without this every file would cost a request and a read. A pair is
trusted only while both sides are as they were: the file's size, times, mode and inode, and the object's ETag and time
of writing. Anything else is compared in full, so a lost or foreign ledger can never hide a change.
"""

import hashlib
from array import array
from contextlib import suppress

from awscrt.checksums import crc64nvme

from hyperpod.data.listing import Object
from hyperpod.home import home

_HEADER = b"hp ledger 1\n"
_RECHECKED = 64  # more would slow the next run by opening connections


class Ledger:
    def __init__(self, *transfer: object) -> None:
        """`transfer` is whatever tells one push or pull from another."""
        self._file = home() / "ledgers" / hashlib.sha256(ascii(transfer).encode()).hexdigest()[:32]
        self._kept = array("Q")
        self._recorded = 0
        stored = array("Q")
        with suppress(OSError, ValueError):
            content = self._file.read_bytes()
            if content.startswith(_HEADER):
                stored.frombytes(memoryview(content)[len(_HEADER) :])
        self._known = dict(zip(stored[::2], stored[1::2], strict=False))

    def vouches_for(self, state: bytes, item: Object) -> bool:
        mark = _mark(item.path, state, item.etag)
        checked = self._known.pop(mark, -1)
        if item.modified > checked:  # written again since, perhaps with the same bytes and another mode
            return False
        self._kept.extend((mark, checked))
        return True

    def record(self, path: str, state: bytes, etag: str, when: int) -> None:
        """`when` is by S3's clock."""
        self._kept.extend((_mark(path, state, etag), when))
        self._recorded += 1

    def save(self) -> None:
        if not self._recorded and not self._known:
            return
        # S3's times are whole seconds, so a write that follows at once could pass for ours. Like git with its
        # "racily clean" files, have the next run look again at those of the last second.
        latest = range(len(self._kept) - 1, 0, -2)[: min(self._recorded, _RECHECKED)]
        last_second = max((self._kept[index] for index in latest), default=0)
        for index in latest:
            if self._kept[index] == last_second > 0:
                self._kept[index] -= 1
        from hyperpod.config.text import replace_file

        with suppress(OSError):  # a full disk costs the next run time, nothing more
            self._file.parent.mkdir(exist_ok=True)
            self._file.touch()
            replace_file(self._file, _HEADER + self._kept.tobytes())


def _mark(path: str, state: bytes, etag: str) -> int:
    return int(crc64nvme(f"{path}\0{etag}\0".encode() + state))
