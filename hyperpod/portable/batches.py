"""Items in groups; and working through more of them than fit in one call, or in memory."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def batched(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch


def in_order(work: Callable[[Item], Result], items: Iterable[Item], at_once: int = 8) -> Generator[Result, None, None]:
    """Like `Executor.map`, which would read every item first. This one reads no more than it is working on."""
    with ThreadPoolExecutor(at_once) as pool:
        running: deque[Future[Result]] = deque()
        for item in items:
            running.append(pool.submit(work, item))
            if len(running) == at_once:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def group_by(items: Iterable[Item], key: Callable[[Item], Result]) -> dict[Result, list[Item]]:
    groups: dict[Result, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def as_list(value: Any) -> list[str]:
    return [value] if isinstance(value, str) else list(value)
