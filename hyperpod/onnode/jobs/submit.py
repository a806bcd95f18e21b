"""Tell `hp` what the cluster offers, and carry out the plan that it makes. The same plan is never carried out twice."""

from __future__ import annotations

import base64
import io
import json
import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from hyperpod.errors import HyperPodError
from hyperpod.files import write_file
from hyperpod.onnode.channel import ARCHIVE
from hyperpod.onnode.folders import SHARED, can_create, secrets_folder, shared_home, user
from hyperpod.onnode.jobs import ledger, secrets
from hyperpod.onnode.jobs.states import EVENTS, RECEIPT, VERSION, append, history_file, locked, newest_first
from hyperpod.portable import hostlist
from hyperpod.portable.resources import read_resources
from hyperpod.portable.slurm import Slurm, SlurmError, parse_nodes, parse_partitions


def survey() -> dict[str, Any]:
    instances = []
    with suppress(OSError, HyperPodError):
        instances = read_resources().instances
    output = Slurm().listing()
    partitions = parse_partitions(output)
    results = SHARED / "results" if can_create(SHARED / "results") else shared_home() / "results"
    return {
        "nodes": parse_nodes(output),
        "partitions": {name.rstrip("*"): partitions[name] for name in sorted(partitions)},
        "default_partition": next((name[:-1] for name in partitions if name.endswith("*")), None),
        "instance_types": {instance.hostname: instance.type for instance in instances},
        "home": str(shared_home()),
        "results": str(results),
        "shared": str(SHARED if SHARED.is_dir() else shared_home()),
        "secrets_folder": str(secrets_folder().resolve()),
        "secrets": secrets.names(),
    }


def submit(plan: dict[str, Any], code: str | None, uploaded: str | None) -> Any:
    try:
        return _submit_once(plan, code, uploaded)
    finally:
        if uploaded:
            Path(uploaded).unlink(missing_ok=True)


def _submit_once(plan: dict[str, Any], code: str | None, uploaded: str | None) -> Any:
    folder, root = Path(plan["folder"]), Path(plan["root"])
    if not folder.exists():
        _check(plan)
    root.mkdir(parents=True, exist_ok=True)
    history_file().parent.mkdir(parents=True, exist_ok=True)
    with locked(root):  # a resent request waits here for the first to end
        if (folder / RECEIPT).exists():
            return json.loads((folder / RECEIPT).read_text())
        try:
            return _carry_out(plan, code, uploaded)
        except (HyperPodError, OSError):
            with suppress(SlurmError):
                _withdraw(folder)
            raise


def _check(plan: dict[str, Any]) -> None:
    if not can_create(home := shared_home()):
        message = f"jobs need a folder that all nodes share, but {user()}'s home is local and {home} is not writable"
        raise HyperPodError(message, f"run: hp ssh -- sudo install -d -o {user()} {home}")
    if not can_create(Path(plan["root"])):
        raise HyperPodError(f"{plan['root']} belongs to someone else", "choose another name or --tag")
    for path, what in plan["needs"].items():
        if not Path(path).exists():
            raise HyperPodError(f"{what} {path} does not exist on the cluster")
    if plan["containers"] and not Slurm().has_pyxis():
        raise HyperPodError("this cluster cannot run containers: srun has not loaded pyxis", "run `hp doctor`")


def _carry_out(plan: dict[str, Any], code: str | None, uploaded: str | None) -> dict[str, Any]:
    folder, root, sweep = Path(plan["folder"]), Path(plan["root"]), plan["sweep"]
    if (folder / "hp.pyz").exists():
        Slurm().cancel(_queued_from(folder))  # of a try that was killed before its receipt
    if sweep:
        indexes = _unfinished(root, sweep)
    elif root != folder and (earlier := _queued_from(root)):
        raise HyperPodError(
            f"{plan['name']} is still in the queue", f"wait for it, or run `hp job cancel {' '.join(earlier)}`"
        )
    jobs = []
    if not sweep or indexes:
        _fill(folder, plan["files"], code, uploaded)
        for output in (output for job in plan["jobs"] for output in job["outputs"]):
            os.makedirs(output, exist_ok=True)
        jobs = _queue_sweep(plan, indexes) if sweep else _queue_chain(plan)
    records = [{**job, "group": plan["name"], "submission": str(folder), "events": str(root)} for job in jobs]
    receipt = {"version": VERSION, "name": plan["name"], "jobs": records, "notice": plan["notice"], "ledger": None}
    if jobs and plan["notice"]:
        after = "--dependency=afterany:" + ":".join(job["id"] for job in jobs)
        receipt["notice"]["job"] = Slurm().submit([after, f"{folder}/notice.sbatch"], str(folder))
    if sweep:
        write_file(root / ledger.DEFINITION, json.dumps({"version": VERSION, **sweep}), 0o644)
        receipt.update(ledger=ledger.in_words(ledger.rewrite(root)), queued=len(indexes))
    if jobs:
        append(history_file(), records)
        write_file(folder / RECEIPT, json.dumps(receipt, indent=1) + "\n", 0o644)
    return receipt


def _fill(folder: Path, files: dict[str, str], code: str | None, uploaded: str | None) -> None:
    folder.mkdir(exist_ok=True)
    if code or uploaded:
        import tarfile

        (folder / "code").mkdir(exist_ok=True)
        with tarfile.open(uploaded, fileobj=io.BytesIO(base64.b64decode(code)) if code else None) as archive:
            archive.extraction_filter = lambda member, _: member  # the user's own tree, links and modes included
            archive.extractall(folder / "code")
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        write_file(folder / name, text, mode=0o755 if text.startswith("#!") else 0o644)
    shutil.copyfile(ARCHIVE, folder / "hp.pyz")


def _queue_chain(plan: dict[str, Any]) -> list[dict[str, Any]]:
    jobs: list[dict[str, Any]] = []
    for job in plan["jobs"]:
        after = [f"--dependency=afterok:{jobs[-1]['id']}", "--kill-on-invalid-dep=yes"] if jobs else []
        number = Slurm().submit([*after, job["folder"] + "/job.sbatch"], job["cwd"])
        jobs.append({"id": number, "name": job["name"], "folder": job["folder"], "log": job["log"]})
    return jobs


def _unfinished(root: Path, sweep: dict[str, Any]) -> list[int]:
    held = ledger.reconcile(root, sweep)
    entries = ledger.tally(sweep, newest_first(root / EVENTS))["configurations"]
    before, any_done = ledger.definition(root), next(newest_first(root / EVENTS, '"state": "done"'), None)
    changed = before and before["command"] != sweep["command"] and not sweep["keep_done"]
    if changed and (any_done or _queued_from(root)):
        raise HyperPodError(
            f"configurations of {sweep['name']} are {'done' if any_done else 'queued'} with another command or env",
            "give the sweep a new name to run them all, or pass --keep-done to let those count",
        )
    return [place for place, entry in enumerate(entries) if entry["state"] != "done" and entry["folder"] not in held]


def _queue_sweep(plan: dict[str, Any], indexes: list[int]) -> list[dict[str, Any]]:
    """Slurm limits an array's top index, so a long sweep is several arrays, each told its offset."""
    (job,), root, keys = plan["jobs"], Path(plan["root"]), list(plan["sweep"]["configurations"])
    size = int(Slurm().setting("MaxArraySize"))
    if not size:
        raise HyperPodError("this cluster does not allow job arrays", "set MaxArraySize in slurm.conf")
    jobs: list[dict[str, Any]] = []
    events = []
    for offset in sorted({index - index % size for index in indexes}):
        tasks = [index - offset for index in indexes if offset <= index < offset + size]
        options = [f"--array={hostlist.ranges(map(str, tasks))}%{plan['sweep']['parallel']}"]
        options += [f"--dependency=afterany:{jobs[-1]['id']}"] if jobs else []
        number = Slurm().submit([*options, job["folder"] + "/job.sbatch", str(offset)], job["cwd"])
        jobs.append({"id": number, "name": job["name"], "folder": str(root), "log": None})
        events += [{"job": f"{number}_{t}", "configuration": keys[offset + t], "state": "waiting"} for t in tasks]
    append(root / EVENTS, events)
    return jobs


def _queued_from(folder: Path) -> list[str]:
    inside = (job for job in Slurm().active(user()) if job.command.startswith(f"{folder}/"))
    return sorted({job.array for job in inside if "/job.sbatch" in job.command and job.state != "COMPLETING"})


def _withdraw(folder: Path) -> None:
    """Half a pipeline is worse than none; and sbatch may have queued a job although it reported a timeout."""
    if queued := _queued_from(folder):
        Slurm().cancel(queued)
    elif not any(folder.glob("**/job*.log")):
        shutil.rmtree(folder, ignore_errors=True)  # made by this submission, and nothing has run in it
