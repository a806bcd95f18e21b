"""How long work tells of itself. The library only counts; the CLI draws."""

from collections.abc import Iterable, Sequence


class Progress:
    def __init__(self) -> None:
        self.begin("", 0, 0)

    def say(self, message: str) -> None:
        pass

    def begin(self, stage: str, files: int, size: int) -> None:
        self.stage, self.total_files, self.total_size = stage, files, size
        self.files = self.size = 0

    def add_size(self, size: int) -> None:
        self.size += size


def size_text(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if size < 1024:
            return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1024
    return f"{size:,.1f} TiB"


def count_files(paths: Iterable[str]) -> int:
    """Folders, whose paths end in a slash, are not counted."""
    return sum(path[-1] != "/" for path in paths)


def count_text(count: int, noun: str = "file") -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some(lines: Sequence[str], limit: int = 10) -> str:
    """The start of a list that may be a million long, indented to follow a sentence."""
    rest = [f"and {len(lines) - limit:,} more"] if len(lines) > limit else []
    return "".join(f"\n  {printable(line)}" for line in (*lines[:limit], *rest))


def printable(text: str) -> str:
    """A name must not be able to break a line or steer the terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
