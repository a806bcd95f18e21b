"""Start a task unless it has been started, and say how far it is. The task outlives the connection."""

from __future__ import annotations

import fcntl
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from hyperpod.files import read_file, write_file
from hyperpod.onnode.channel import ARCHIVE
from hyperpod.waiting import ticks

HOME = Path("/var/lib/hyperpod-kit-save")
REPORT_SECONDS = 5


def is_running(folder: Path) -> bool:
    with open(folder / "log", "a") as log:
        try:
            fcntl.flock(log, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def start(folder: Path, task: dict[str, Any]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    write_file(folder / "hp.pyz", ARCHIVE.read_bytes())
    write_file(folder / "task.json", json.dumps({**task, "state": str(folder.parent)}))
    with open(folder / "log", "a") as log:
        fcntl.flock(log, fcntl.LOCK_EX)  # the task inherits this lock, and holds it until it ends
        argv = [sys.executable, "-I", "-X", "utf8", str(folder / "hp.pyz"), "save"]
        subprocess.Popen(argv, cwd=folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True)


def follow(id: str, task: dict[str, Any]) -> Any:
    os.umask(0o077)
    folder = HOME / id
    if not (folder / "log").exists():
        start(folder, task)
    ended = any(not is_running(folder) for _ in ticks(REPORT_SECONDS, longest=0.02))
    if result := read_file(folder / "result.json"):
        return json.loads(result)
    if ended:
        return {"error": f"it ended early\n{read_file(folder / 'log')[-2000:]}".strip()}
    return {"progress": json.loads(read_file(folder / "progress.json") or "{}")}
