"""What all sandboxes on a machine share: the pinned tools and the node image."""

import os
from pathlib import Path


def cache() -> Path:
    folder = Path(os.environ.get("HP_SANDBOX_CACHE") or "~/.cache/hyperpod-kit").expanduser().absolute()
    folder.mkdir(parents=True, exist_ok=True)
    return folder
