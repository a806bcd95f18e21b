"""How long work tells of itself: in lines, and in counts. The library only says and counts; the CLI draws."""

from __future__ import annotations

import time
from functools import lru_cache
from typing import Callable

from hyperpod.errors import Finding

Say = Callable[[str], None]  # takes one line of progress


def quiet(message: str) -> None:
    """The `Say` of a caller who is not listening."""


def warn(say: Say, message: str, fix: str = "") -> None:
    say(str(Finding.warning(message, fix)))


def note(say: Say, message: str) -> None:
    say(str(Finding("note", message)))


def unrepeated(say: Say) -> Say:
    """For a loop that says how things stand in each round."""
    return lru_cache(maxsize=1)(say)


class Progress:
    def __init__(self, say: Say = quiet) -> None:
        self.say = say
        self.begin("", 0, 0)

    def begin(self, stage: str, files: int = 0, size: int = 0) -> None:
        self.stage, self.total_files, self.total_size = stage, files, size
        self.files, self.size, self.began = 0, 0, time.monotonic()

    def add_size(self, size: int) -> None:
        self.size += size
