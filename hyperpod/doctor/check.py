"""One line of `hp doctor`."""

from collections.abc import Callable, Iterable, Iterator
from typing import Literal, NamedTuple

from hyperpod.aws.explain import explain_or_raise


class Check(NamedTuple):
    state: Literal["ok", "warning", "error", "not run"]
    subject: str
    detail: str
    fix: str = ""

    def __str__(self) -> str:
        text = self.detail + (f"\nfix: {self.fix}" if self.fix else "")
        return f"{self.state:8} {self.subject:12} " + text.replace("\n", "\n" + " " * 22)


def guarded(subject: str, checks: Callable[[], Iterable[Check]]) -> Iterator[Check]:
    """A check that cannot be made is a finding too, and does not stop the others."""
    try:
        yield from checks()
    except Exception as error:
        yield failed(subject, error)


def failed(subject: str, error: Exception) -> Check:
    known = explain_or_raise(error)
    return Check("error", subject, known.message, known.fix)
