"""Running a task in the background, so that it outlives the connection, and saying how far it is."""

from __future__ import annotations

import fcntl
import json
import os
import subprocess
import sys
import threading
import time
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any

from hyperpod.errors import HyperPodError
from hyperpod.files import read_file, write_file
from hyperpod.onnode.channel import ARCHIVE
from hyperpod.onnode.save.restoring import restore
from hyperpod.onnode.save.saving import list_unsaved, save
from hyperpod.onnode.save.workers import SharedProgress, Task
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


def require_mount(root: str) -> None:
    os.listdir(root)  # which wakes an automount, and fails if that cannot mount
    if not os.path.ismount(root):
        raise HyperPodError(f"{root} is not mounted on the controller", f"hp ssh controller -- sudo mount {root}")


def publish(progress: SharedProgress) -> None:
    while True:
        counts = {"files": progress.total_files or progress.files, "size": progress.moved.value}
        write_file(Path("progress.json"), json.dumps({"stage": progress.stage, **counts}))
        time.sleep(1)


def carry_out(task: Task, progress: SharedProgress) -> object:
    with open(f"{task.state}/lock", "w") as lock:
        if task.action != "list":
            progress.begin("earlier")
            fcntl.flock(lock, fcntl.LOCK_EX)
        require_mount(task.root)
        counts = {"list": list_unsaved, "save": save, "restore": restore}[task.action](task, progress)
        require_mount(task.root)
    return counts


def work() -> None:
    progress = SharedProgress()
    threading.Thread(target=publish, args=(progress,), daemon=True).start()
    try:
        result = {"counts": carry_out(Task.parse(json.loads(Path("task.json").read_text())), progress)}
    except HyperPodError as error:
        result = {"error": error.message, "fix": error.fix}
    except (BrokenProcessPool, OSError) as error:
        result = {"error": str(error)}
    write_file(Path("result.json"), json.dumps(result))
