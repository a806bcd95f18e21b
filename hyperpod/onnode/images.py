"""The folders of container images."""

from __future__ import annotations

import json
import os
import pwd
import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from hyperpod.onnode.folders import SHARED, nearest_existing, shared_home
from hyperpod.portable.slurm import Slurm
from hyperpod.programs import succeeds

ABANDONED_AFTER = 6 * 3600  # without a write to it, a partial file belongs to no live import


def folders() -> list[Path]:
    """The second is for someone who cannot write to the first, on a cluster that we did not set up."""
    return [SHARED / "images", shared_home() / "images"]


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
    found = (path for place in (shared, own) for path in sorted(place.glob("[!.]*.sqsh")) if path.is_file())
    return {
        "folder": str(folder),
        "free": shutil.disk_usage(nearest_existing(folder)).free,
        "images": list(map(describe, found)),
    }


def prepare() -> dict[str, Any]:
    shared, own = folders()
    if shared.parent.is_dir() and not shared.exists():
        for prefix in ([], ["sudo", "-n"]):
            if succeeds([*prefix, "install", "-d", "-m", "1777", str(shared)]):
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
    found = set()
    for job, command in {(job.array, job.command) for job in Slurm().active()}:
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
