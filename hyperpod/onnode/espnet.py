"""Reading and writing the files of a recipe's folder. The same program runs here and, sent over, on the cluster."""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import Any


def read(folder: str, names: list[str]) -> dict[str, str] | None:
    """Each file's text, empty if it is missing; None if this is not a folder."""
    top = Path(folder).expanduser()
    paths = {name: top / name for name in names}
    texts = {name: path.read_text("utf-8-sig") if path.exists() else "" for name, path in paths.items()}
    return texts if top.is_dir() else None


def write(folder: str, files: dict[str, str]) -> None:
    """Replaces a link and not what it points to: recipes link to a template that they all share."""
    for name, text in files.items():
        path = Path(folder).expanduser() / name
        path.parent.mkdir(exist_ok=True)
        draft = path.with_name(f".{path.name}.new")
        draft.write_text(text, "utf-8")
        if path.exists():
            draft.chmod(path.stat().st_mode)
        draft.replace(path)


def answer(request: list[Any]) -> Any:
    verb, *arguments = request
    return read(*arguments) if verb == "read" else write(*arguments)


if __name__ == "__main__":
    try:
        json.dump(answer(json.load(sys.stdin)), sys.stdout)
    except (OSError, UnicodeDecodeError) as error:
        sys.exit(str(error))
