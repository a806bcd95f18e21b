"""Polling, and trying again."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from hyperpod.errors import HyperPodError

T = TypeVar("T")


def pauses(seconds: float, longest: float = 15, shortest: float = 0.2) -> Iterator[float]:
    """Pauses for that long in all. Each is a tenth of the time so far, so nothing is noticed more than a tenth late."""
    start = time.monotonic()
    while (waited := time.monotonic() - start) < seconds:
        yield min(max(waited / 10, shortest), longest, seconds - waited)


def ticks(seconds: float, longest: float = 15, shortest: float = 0.2) -> Iterator[float]:
    """Yield the time waited so far, at once and then ever less often, and end when the time is up."""
    start = time.monotonic()
    yield 0
    for pause in pauses(seconds, longest, shortest):
        time.sleep(pause)
        yield time.monotonic() - start


def polls(seconds: float, waiting_for: str, fix: str = "", longest: float = 15) -> Iterator[float]:
    """As `ticks`, but raise when the time is up."""
    yield from ticks(seconds, longest)
    span = f"{seconds / 60:.0f} minutes" if seconds >= 120 else f"{seconds:.0f} seconds"
    raise HyperPodError(f"gave up waiting for {waiting_for} after {span}", fix)


def retry(attempt: Callable[[], T], after: Iterable[float], if_error: Callable[[Exception], object]) -> T:
    """Try again after each of those pauses, while `if_error` accepts the failure. The last failure is raised."""
    remaining = iter(after)
    while True:
        try:
            return attempt()
        except Exception as error:
            if not if_error(error) or (pause := next(remaining, None)) is None:
                raise
        time.sleep(pause)


def is_a(*kinds: type[Exception]) -> Callable[[BaseException], bool]:
    return lambda error: isinstance(error, kinds)
