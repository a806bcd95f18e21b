"""Files that others may be reading."""

import os
import tempfile
from pathlib import Path


def replace_file(path: Path, content: bytes) -> None:
    """Swap in new content all at once, keeping the file's mode and any symlink to it. A new file is private."""
    real = path.resolve()
    handle, draft = tempfile.mkstemp(dir=real.parent, prefix=f".{real.name}.")
    try:
        with os.fdopen(handle, "wb") as file:
            file.write(content)
        if real.exists():
            os.chmod(draft, real.stat().st_mode)
        os.replace(draft, real)
    finally:
        Path(draft).unlink(missing_ok=True)
