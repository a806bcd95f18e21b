"""Runs on each node and prints what `hp doctor` judges. Standard library only, Python 3.10."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

# In a child, since a process that touches a hung Lustre cannot be stopped.
_USE_MOUNT = 'ls "$1" >/dev/null && case $(readlink -f "$HOME") in "$1"/*) rm "$(mktemp "$HOME/.hp-XXXXXX")";; esac'


def run(*argv: str) -> tuple[int, str]:
    try:
        child = subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace")
        output, _ = child.communicate(timeout=20)
    except FileNotFoundError:
        return 127, f"{argv[0]} is not installed"
    except subprocess.TimeoutExpired:
        child.kill()
        return 124, "no answer within 20 seconds"
    return child.returncode, output.strip()


def mount_problem(expected: str) -> str:
    mounts = [line.split()[1:3] for line in Path("/proc/mounts").read_text().splitlines()]
    found = [path for path, kind in mounts if path == expected] or [path for path, kind in mounts if kind == "lustre"]
    if not found:
        return f"{expected} is not mounted"
    status, output = run("sh", "-c", _USE_MOUNT, "sh", found[0])
    return f"{found[0]} cannot be used: {output.rpartition(': ')[2]}" if status else ""


def probe(request: dict[str, Any]) -> dict[str, Any]:
    units, disk, setup = request["units"], shutil.disk_usage("/"), {}
    with suppress(OSError, ValueError):
        setup = json.loads(Path(request["status_file"]).read_bytes())
    gpu_status, gpus = run("nvidia-smi", "-L")
    return {
        "mount": mount_problem(request["mount"]),
        "units": dict(zip(units, run("systemctl", "is-active", *units)[1].split(), strict=False)),
        "gpus": sum(line.startswith("GPU ") for line in gpus.splitlines()),
        "gpu_error": gpus.partition("\n")[0] if gpu_status else "",
        "free_gib": disk.free / 2**30,
        "setup": setup,
    }


if __name__ == "__main__":
    print(json.dumps(probe(json.load(sys.stdin))), flush=True)
    os._exit(0)  # without waiting for a child that hangs
