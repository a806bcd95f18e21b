"""Reading and writing the files of a recipe's folder. `hp` calls these itself for a folder on its own machine."""

from __future__ import annotations

from pathlib import Path

from hyperpod.errors import HyperPodError
from hyperpod.files import write_file


def read(folder: str, names: list[str]) -> dict[str, str] | None:
    """Each file's text, empty if it is missing; None if this is not a folder."""
    top = Path(folder).expanduser()
    if not top.is_dir():
        return None
    try:
        return {name: (top / name).read_text("utf-8-sig") if (top / name).exists() else "" for name in names}
    except UnicodeDecodeError:
        raise HyperPodError(f"{' or '.join(names)} in {folder} is not UTF-8 text") from None


def write(folder: str, files: dict[str, str]) -> None:
    """Replaces a link and not what it points to: recipes link to a template that they all share."""
    for name, text in files.items():
        path = Path(folder).expanduser() / name
        path.parent.mkdir(exist_ok=True)
        write_file(path, text, None if path.exists() else 0o644)
