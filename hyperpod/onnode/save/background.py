"""Carry out ./task.json, with ./progress.json kept up meanwhile, and write ./result.json."""

from __future__ import annotations

import fcntl
import json
import os
import threading
import time
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

from hyperpod.errors import HyperPodError
from hyperpod.files import write_file
from hyperpod.onnode.save.restoring import restore
from hyperpod.onnode.save.saving import list_unsaved, save
from hyperpod.onnode.save.task import Task
from hyperpod.onnode.save.workers import SharedProgress


def require_mount(root: str) -> None:
    os.listdir(root)  # which wakes an automount, and fails if that cannot mount
    if not os.path.ismount(root):
        raise HyperPodError(f"{root} is not mounted on the controller", f"hp ssh controller -- sudo mount {root}")


def publish(progress: SharedProgress) -> None:
    while True:
        counts = {
            "stage": progress.stage,
            "files": progress.total_files or progress.files,
            "size": progress.moved.value,
        }
        write_file(Path("progress.json"), json.dumps(counts))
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
