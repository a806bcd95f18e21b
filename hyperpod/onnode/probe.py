"""What `hp doctor` judges of a node."""

from __future__ import annotations

import json
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from hyperpod.errors import HyperPodError
from hyperpod.names import INSTALLED, MOUNT
from hyperpod.programs import attempt

# In a child, since a process that touches a hung Lustre cannot be stopped.
_USE_MOUNT = 'ls "$1" >/dev/null && case $(readlink -f "$HOME") in "$1"/*) rm "$(mktemp "$HOME/.hp-XXXXXX")";; esac'


def _ask(*argv: str) -> tuple[int, str]:
    try:
        done = attempt(argv, timeout=20)
    except HyperPodError as error:
        return 1, error.message
    return done.returncode, (done.stdout + done.stderr).decode(errors="replace").strip()


def mount_problem(expected: str) -> str:
    mounts = [line.split()[1:3] for line in Path("/proc/mounts").read_text().splitlines()]
    found = [path for path, kind in mounts if path == expected] or [path for path, kind in mounts if kind == "lustre"]
    if not found:
        return f"{expected} is not mounted"
    status, output = _ask("sh", "-c", _USE_MOUNT, "sh", found[0])
    return f"{found[0]} cannot be used: {output.rpartition(': ')[2]}" if status else ""


def probe(units: list[str]) -> dict[str, Any]:
    disk, setup = shutil.disk_usage("/"), {}
    with suppress(OSError, ValueError):
        setup = json.loads(Path(INSTALLED, "status.json").read_bytes())
    gpu_status, gpus = _ask("nvidia-smi", "-L")
    return {
        "mount": mount_problem(MOUNT),
        "units": dict(zip(units, _ask("systemctl", "is-active", *units)[1].split())),
        "gpus": sum(line.startswith("GPU ") for line in gpus.splitlines()),
        "gpu_error": gpus.partition("\n")[0] if gpu_status else "",
        "free_gib": disk.free / 2**30,
        "setup": setup,
    }
