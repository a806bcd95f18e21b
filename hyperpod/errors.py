"""What the library tells a person: how work goes, and what went wrong, said so that they can act on it."""

from __future__ import annotations

import time
from collections.abc import Iterable
from functools import lru_cache
from typing import Callable, Literal, NamedTuple

Say = Callable[[str], None]  # takes one line of progress


class HyperPodError(Exception):
    """The base of every error that we expect. The CLI prints it without a traceback."""

    exit_status = 1

    def __init__(self, message: str, fix: str = "", output: str = "") -> None:
        """`output` is what a program printed that shows the cause."""
        super().__init__(message, fix)
        self.message, self.fix, self.output = message, fix, output

    def __str__(self) -> str:
        return f"{self.message}\n  fix: {self.fix}" if self.fix else self.message


class UsageError(HyperPodError):
    """The command line makes no sense."""

    exit_status = 2


class Finding(NamedTuple):
    """One result of a check. `where` is a place such as `cluster.yaml:12`, a key, or what was checked."""

    level: Literal["error", "warning", "note", "not run", "ok"]
    message: str
    fix: str = ""
    where: str = ""

    @classmethod
    def error(cls, message: str, fix: str = "", where: str = "") -> Finding:
        return cls("error", message, fix, where)

    @classmethod
    def warning(cls, message: str, fix: str = "", where: str = "") -> Finding:
        return cls("warning", message, fix, where)

    def __str__(self) -> str:
        head = ": ".join(filter(None, (self.where, self.level, self.message)))
        return f"{head}\n  fix: {self.fix}" if self.fix else head


class FindingsError(HyperPodError):
    """Every problem that a set of checks found, reported at once."""

    def __init__(self, findings: Iterable[Finding]) -> None:
        self.findings = list(findings)
        super().__init__("\n".join(map(str, self.findings)))


def refuse_errors(findings: Iterable[Finding]) -> list[Finding]:
    """Raise if any finding is an error; otherwise return the rest, for the caller to show."""
    found = list(findings)
    if any(finding.level == "error" for finding in found):
        raise FindingsError(found)
    return found


def from_os(error: OSError, place: str = "") -> HyperPodError:
    return HyperPodError(place + (f"{error.filename}: {error.strerror}" if error.filename else str(error)))


def quiet(message: str) -> None:
    """The `Say` of a caller who is not listening."""


def warn(say: Say, message: str) -> None:
    say(str(Finding.warning(message)))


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
