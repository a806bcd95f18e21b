"""Waiting for AWS."""

import time
from collections.abc import Iterator

from hyperpod.errors import HyperPodError


def polls(seconds: float, waiting_for: str, fix: str = "", longest_pause: float = 15) -> Iterator[float]:
    """Yield the time waited so far, at once and then ever less often, and raise when the time is up.

    Pauses are a tenth of the time waited, so an answer is never noticed more than a tenth late.
    """
    start = time.monotonic()
    while (waited := time.monotonic() - start) <= seconds:
        yield waited
        time.sleep(min(max(waited / 10, 0.2), longest_pause))
    span = f"{seconds / 60:.0f} minutes" if seconds >= 120 else f"{seconds:.0f} seconds"
    raise HyperPodError(f"gave up waiting for {waiting_for} after {span}", fix)
