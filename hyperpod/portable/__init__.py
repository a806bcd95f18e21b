"""What both this machine and a node need: the standard library only, and Python 3.8."""

from __future__ import annotations

from pathlib import Path

_BELOW = ("__init__.py", "errors.py", "files.py", "names.py", "programs.py", "waiting.py", "wording.py")


def sources(*more: str) -> dict[str, bytes]:
    """This layer and those below it, and any more of the package's files, by their paths on a node."""
    top = Path(__file__).parents[1]
    paths = sorted(path for pattern in (*_BELOW, "portable/*.py", *more) for path in top.glob(pattern))
    return {f"hyperpod/{path.relative_to(top)}": path.read_bytes() for path in paths}
