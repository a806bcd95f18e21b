"""How long work tells of itself. The library only counts; the CLI draws."""

from collections.abc import Iterable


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


def count_files(paths: Iterable[str]) -> int:
    """Folders, whose paths end in a slash, are not counted."""
    return sum(path[-1] != "/" for path in paths)
