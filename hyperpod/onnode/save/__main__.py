"""Carry out ./task.json and write ./result.json."""

import fcntl
import json
import os
import threading
import time
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

from hyperpod.lifecycle_scripts.aws import AwsError
from hyperpod.onnode.save.restoring import restore
from hyperpod.onnode.save.saving import list_unsaved, save
from hyperpod.onnode.save.task import Progress, Refusal, Task


def require_mount(root: str) -> None:
    os.listdir(root)  # which wakes an automount, and fails if that cannot mount
    if not os.path.ismount(root):
        raise Refusal(f"{root} is not mounted on the controller", f"hp ssh controller -- sudo mount {root}")


def write(name: str, value: object) -> None:
    Path(f"{name}.new").write_text(json.dumps(value))
    os.replace(f"{name}.new", name)


def publish(progress: Progress) -> None:
    while True:
        write("progress.json", progress.snapshot())
        time.sleep(1)


def carry_out(task: Task, progress: Progress) -> object:
    with open(f"{task.state}/lock", "w") as lock:
        if task.action != "list":
            progress.begin("earlier")
            fcntl.flock(lock, fcntl.LOCK_EX)
        require_mount(task.root)
        counts = {"list": list_unsaved, "save": save, "restore": restore}[task.action](task, progress)
        require_mount(task.root)
    return counts


def main() -> None:
    progress = Progress()
    threading.Thread(target=publish, args=(progress,), daemon=True).start()
    try:
        result = {"counts": carry_out(Task.parse(json.loads(Path("task.json").read_text())), progress)}
    except Refusal as refusal:
        result = {"error": refusal.args[0], "fix": refusal.args[1]}
    except (AwsError, BrokenProcessPool, OSError) as error:
        result = {"error": str(error)}
    write("result.json", result)


if __name__ == "__main__":
    main()
