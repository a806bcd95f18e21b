"""Sizes, counts and lists as they appear in messages."""

from __future__ import annotations

from collections.abc import Iterable, Sequence


def size_text(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if size < 1024:
            return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1024
    return f"{size:,.1f} TiB"


def amount_text(files: int, size: int) -> str:
    return f"{count_text(files)} ({size_text(size)})"


def count_text(count: int, noun: str = "file") -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def first_few(names: Sequence[str], limit: int = 8) -> str:
    """The start of a list, to go inside a sentence."""
    return ", ".join(names[:limit]) + (f" and {len(names) - limit} more" if len(names) > limit else "")


def indented(lines: Sequence[str], limit: int = 10, total: int = 0) -> str:
    """The start of a list that may be a million long, indented to follow a sentence."""
    more = (total or len(lines)) - len(lines[:limit])
    rest = [f"and {more:,} more"] if more else []
    return "".join(f"\n  {printable(line)}" for line in (*lines[:limit], *rest))


def printable(text: str) -> str:
    """A name must not be able to break a line or steer the terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def closest(word: str, choices: Iterable[str]) -> str | None:
    """The likeliest intended spelling, whatever the case."""
    from difflib import get_close_matches

    by_lower = {choice.lower(): choice for choice in choices}
    return next((by_lower[match] for match in get_close_matches(word.lower()[:200], by_lower, n=1)), None)


def aligned(rows: Sequence[Sequence[str]], right: int = 0) -> list[str]:
    """Lines of plain columns, the last `right` of them flush right."""
    widths = [max(map(len, column)) for column in zip(*rows)]
    form = "  ".join(
        f"{{:{'>' if place >= len(widths) - right else '<'}{width}}}" for place, width in enumerate(widths)
    )
    return [form.format(*row).rstrip() for row in rows]


def suggestion(word: str, choices: Iterable[str], otherwise: str) -> str:
    return f"did you mean {guess!r}?" if (guess := closest(word, choices)) else otherwise
