"""A job's output on its way to the log."""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path

SHORTEST_MASKED = 4  # masking "1" or "no" would only garble the log


def masked(chunks: Iterable[bytes], secrets: Iterable[str]) -> Iterator[bytes]:
    """The same bytes with *** for each secret, even one that is split between chunks. Nothing else is held back."""
    values = {os.fsencode(line.strip()) for secret in secrets for line in secret.splitlines()}
    hidden = sorted((value for value in values if len(value) >= SHORTEST_MASKED), key=len, reverse=True)
    if not hidden:
        yield from chunks
        return
    pattern, held = re.compile(b"|".join(map(re.escape, hidden))), b""
    for chunk in chunks:
        text = held + chunk
        ends = range(max(len(text) - len(hidden[0]) + 1, 0), len(text))
        cut = next((at for at in ends if any(value.startswith(text[at:]) for value in hidden)), len(text))
        cut = next((match.start() for match in pattern.finditer(text) if match.start() < cut < match.end()), cut)
        held = text[cut:]
        yield pattern.sub(b"***", text[:cut])
    yield pattern.sub(b"***", held)


def growing(path: Path, start: int, ended: threading.Event) -> Iterator[bytes]:
    with open(path, "rb") as file:
        file.seek(start)
        while True:
            last = ended.wait(0.2)
            yield from iter(lambda: file.read(1 << 16), b"")
            if last:
                return


def pump(chunks: Iterable[bytes], descriptor: int) -> threading.Thread:
    def copy() -> None:
        for chunk in chunks:
            try:
                while chunk:
                    chunk = chunk[os.write(descriptor, chunk) :]
            except OSError:
                continue  # a full disk costs lines of log; an unread pipe would hang the job

    thread = threading.Thread(target=copy, daemon=True)
    thread.start()
    return thread
