"""Where our files live on the user's machine."""

import os
from pathlib import Path


def home() -> Path:
    """Keys, caches and SSH entries: private to the user."""
    folder = Path(os.environ.get("HP_HOME") or "~/.hyperpod").expanduser().absolute()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder
