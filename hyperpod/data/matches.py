"""This machine's memory of which files it has found equal to which objects. It only saves time.

A listing shows neither metadata nor checksums, so without this every file would cost a request and a read. A pair is
trusted only while both sides are as they were: the file's size, times, mode and inode, and the object's ETag and time
of writing. Anything else is compared in full, so a lost or foreign file can never hide a change.
"""

import hashlib
from array import array
from bisect import bisect_left
from contextlib import suppress

from awscrt.checksums import crc64nvme

from hyperpod.files import write_file
from hyperpod.home import home
from hyperpod.portable.s3 import Object

_HEADER = b"hp ledger 1\n"
_RECHECKED = 64  # more would slow the next run by opening connections


class Matches:
    """The file holds the sorted marks of the pairs and then their times. A dict of a million would take 130 MB."""

    def __init__(self, *transfer: object) -> None:
        """`transfer` is whatever tells one push or pull from another."""
        self._file = home() / "ledgers" / hashlib.sha256(ascii(transfer).encode()).hexdigest()[:32]
        self._marks, self._times = array("Q"), array("Q")  # what this run will leave
        self._recorded = 0
        stored = array("Q")
        with suppress(OSError):
            content = self._file.read_bytes()
            if content.startswith(_HEADER) and (len(content) - len(_HEADER)) % 16 == 0:
                stored.frombytes(memoryview(content)[len(_HEADER) :])
        self._stored, self._count = stored, len(stored) // 2

    def vouches_for(self, state: bytes, item: Object) -> bool:
        mark = _mark(item.path, state, item.etag)
        index = bisect_left(self._stored, mark, 0, self._count)
        if index == self._count or self._stored[index] != mark:
            return False
        checked = self._stored[self._count + index]
        if item.modified > checked:  # written again since, perhaps with the same bytes and another mode
            return False
        self._marks.append(mark)
        self._times.append(checked)
        return True

    def record(self, path: str, state: bytes, etag: str, when: int) -> None:
        """`when` is by S3's clock."""
        self._marks.append(_mark(path, state, etag))
        self._times.append(when)
        self._recorded += 1

    def save(self) -> None:
        if not self._recorded and len(self._marks) == self._count:
            return
        # S3's times are whole seconds, so a write that follows at once could pass for ours. Like git with its
        # "racily clean" files, have the next run look again at those of the last second.
        times = self._times
        latest = range(len(times) - min(self._recorded, _RECHECKED), len(times))
        last_second = max((times[index] for index in latest), default=0)
        for index in latest:
            if times[index] == last_second > 0:
                times[index] -= 1
        pairs = sorted(mark << 40 | when for mark, when in zip(self._marks, times, strict=False))
        content = array("Q", (pair >> 40 for pair in pairs))
        content.extend(pair % 2**40 for pair in pairs)
        del pairs

        with suppress(OSError):  # a full disk costs the next run time, nothing more
            self._file.parent.mkdir(exist_ok=True)
            write_file(self._file, _HEADER + content.tobytes())


def _mark(path: str, state: bytes, etag: str) -> int:
    return int(crc64nvme(f"{path}\0{etag}\0".encode() + state))
