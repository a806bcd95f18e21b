"""Slurm's host lists, such as `ip-10-0-1-[5-7,9],gpu1`."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable

MOST_HOSTS = 100_000
_ITEM = re.compile(r"(?:[\w.-]|\[\d{1,18}(?:-\d{1,18})?(?:,\d{1,18}(?:-\d{1,18})?)*\])+", re.ASCII)
_NUMBERED = re.compile(r"(.*?)(\d{1,18})", re.ASCII)


def expand(text: str) -> list[str]:
    """The names in a host list, in order. Raises ValueError if it is malformed or absurdly long."""
    if stray := _ITEM.sub("", text).replace(",", " ").split():
        raise ValueError(f"{text!r} is not a host list such as node[1-3,7]: it has a stray {stray[0][0]!r}")
    names: list[str] = []
    for item in _ITEM.findall(text):
        pieces = re.split(r"\[(.*?)\]", item)
        choices = [_numbers(piece) if place % 2 else [piece] for place, piece in enumerate(pieces)]
        names += itertools.islice(map("".join, itertools.product(*choices)), MOST_HOSTS + 1)
        if len(names) > MOST_HOSTS:
            raise ValueError(f"{item!r} names more than {MOST_HOSTS:,} hosts")
    return names


def _numbers(ranges: str) -> list[str]:
    numbers: list[str] = []
    for part in ranges.split(","):
        first, _, last = part.partition("-")
        span = range(int(first), int(last or first) + 1)
        if not span:
            raise ValueError(f"the range [{part}] runs backwards")
        if len(numbers) + len(span) > MOST_HOSTS:
            raise ValueError(f"[{part}] names more than {MOST_HOSTS:,} hosts")
        numbers += (str(number).zfill(len(first)) for number in span)
    return numbers


def compress(names: Iterable[str]) -> str:
    """A short host list of these names, sorted and without repeats."""
    numbered: dict[str, list[str]] = {}
    items = []
    for name in set(names):
        if match := _NUMBERED.fullmatch(name):
            numbered.setdefault(match[1], []).append(match[2])
        else:
            items.append(name)
    for prefix, numbers in numbered.items():
        items.append(prefix + numbers[0] if len(numbers) == 1 else f"{prefix}[{ranges(numbers)}]")
    return ",".join(sorted(items))


def ranges(numbers: Iterable[str]) -> str:
    """`1-3,7` for 1, 2, 3 and 7. Leading zeros are kept."""
    runs: list[list[str]] = []
    for number in sorted(numbers, key=lambda digits: (len(digits), digits)):
        if runs and number == str(int(runs[-1][1]) + 1).zfill(len(runs[-1][0])):
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return ",".join(first if first == last else f"{first}-{last}" for first, last in runs)
