"""Runs on the cluster, with the standard library alone: lists, prepares and removes from the folders of images."""

from __future__ import annotations

import json
import os
import pwd
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

SHARED = Path("/fsx/images")
ABANDONED_AFTER = 6 * 3600  # without a write to it, a partial file belongs to no live import


def folders() -> list[Path]:
    """The second is for someone who cannot write to the first, on a cluster that we did not set up."""
    home = Path.home().resolve()
    is_local = home.stat().st_dev == os.stat("/").st_dev
    return [SHARED, (SHARED.parent / home.name if is_local else home) / "images"]


def describe(path: Path) -> dict[str, Any]:
    found, reference = path.stat(), None
    with suppress(OSError, ValueError, KeyError, TypeError):
        record = json.loads(path.with_suffix(".json").read_bytes())
        reference = record["reference"] if record["size"] == found.st_size else None  # else it was replaced by hand
    owner = str(found.st_uid)
    with suppress(KeyError):
        owner = pwd.getpwuid(found.st_uid).pw_name
    facts = {"size": found.st_size, "modified": int(found.st_mtime), "owner": owner, "reference": reference}
    return {"name": path.stem, "path": str(path), **facts}


def listing() -> dict[str, Any]:
    shared, own = folders()
    folder = shared if os.access(shared, os.W_OK) or (shared.parent.is_dir() and not shared.exists()) else own
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    files = (path for place in (shared, own) for path in sorted(place.glob("[!.]*.sqsh")) if path.is_file())
    return {"folder": str(folder), "free": shutil.disk_usage(nearest).free, "images": list(map(describe, files))}


def prepare() -> dict[str, Any]:
    shared, own = folders()
    if shared.parent.is_dir() and not shared.exists():
        for prefix in ([], ["sudo", "-n"]):
            if not subprocess.run([*prefix, "install", "-d", "-m", "1777", shared], capture_output=True).returncode:
                break
    folder = shared if os.access(shared, os.W_OK) else own
    folder.mkdir(parents=True, exist_ok=True)
    for partial in folder.glob(".*.partial"):
        with suppress(OSError):
            if time.time() - partial.stat().st_mtime > ABANDONED_AFTER:
                partial.unlink()
    return {**listing(), "folder": str(folder)}


def users(image: str) -> list[str]:
    """The queued jobs whose script, or a script beside it, names the image."""
    queue = subprocess.run(["squeue", "--all", "--noheader", "--format=%F|%o"], capture_output=True, text=True)
    if queue.returncode:
        sys.exit(f"Slurm could not say whether a job needs the image: {queue.stderr.strip()}")
    found = set()
    for job, _, command in {line.partition("|") for line in queue.stdout.splitlines()}:
        script = Path(command)
        beside = script.parent.glob("*_submission.sh") if script.name == "job.sbatch" else ()
        with suppress(OSError):
            texts = (path.read_bytes() for path in (script, *beside) if path.stat().st_size < 1 << 20)
            if any(image.encode() in text for text in texts):
                found.add(job)
    return sorted(found)


def remove(image: str) -> None:
    Path(image).unlink()
    Path(image).with_suffix(".json").unlink(missing_ok=True)


if __name__ == "__main__":
    verb, *arguments = json.load(sys.stdin)
    verbs: dict[str, Any] = {"list": listing, "prepare": prepare, "users": users, "remove": remove}
    try:
        json.dump(verbs[verb](*arguments), sys.stdout)
    except OSError as error:
        sys.exit(f"{error.filename}: {error.strerror}")
