"""Start a task unless it has been started, and say how far it is. The task outlives the connection.

This file is run by itself, and is sent the rest of the program.
"""

import fcntl
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

HOME = Path("/var/lib/hyperpod-kit-save")
REPORT_SECONDS = 5


def is_running(folder: Path) -> bool:
    with open(folder / "log", "a") as log:
        try:
            fcntl.flock(log, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def start(folder: Path, sources: dict[str, str], task: dict[str, Any]) -> None:
    for name, text in sources.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    (folder / "task.json").write_text(json.dumps(task | {"state": str(folder.parent)}))
    with open(folder / "log", "a") as log:
        fcntl.flock(log, fcntl.LOCK_EX)  # the task inherits this lock, and holds it until it ends
        subprocess.Popen(
            [sys.executable, "-Es", "-X", "utf8", "-m", "hyperpod.onnode.save"],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )


def watch(folder: Path) -> dict[str, Any]:
    deadline = time.monotonic() + REPORT_SECONDS
    while (running := is_running(folder)) and time.monotonic() < deadline:
        time.sleep(0.02)
    if (folder / "result.json").exists():
        return dict(json.loads((folder / "result.json").read_text()))
    if not running:
        return {"error": f"it ended early\n{(folder / 'log').read_text(errors='replace')[-2000:]}".strip()}
    progress = folder / "progress.json"
    return {"progress": json.loads(progress.read_text()) if progress.exists() else {}}


def main() -> None:
    request = json.load(sys.stdin)
    os.umask(0o077)
    folder = HOME / request["id"]
    if not (folder / "log").exists():
        start(folder, request["sources"], request["task"])
    print(json.dumps(watch(folder)))


if __name__ == "__main__":
    main()
