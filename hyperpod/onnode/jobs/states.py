"""How jobs stand. squeue knows a job until 5 minutes after its end, sacct if accounting is on, else our records do.

Those are append-only files of JSON lines: each user's history of submissions, and each run's events.
"""

from __future__ import annotations

import fcntl
import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from hyperpod.files import read_file
from hyperpod.onnode.folders import private_folder
from hyperpod.portable.batches import group_by
from hyperpod.portable.slurm import ENDINGS, Slurm, SlurmJob

VERSION = 1
EVENTS = "events.jsonl"
RECEIPT = "run.json"  # what one submission queued
OUT_OF_TIME = 124  # as timeout(1) exits
STOPPED = 143  # as by SIGTERM


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    with open(folder / EVENTS, "ab") as file:
        # Lustre can be mounted without locks. Its appends are atomic even so, and all else is derived from them.
        with suppress(OSError):
            fcntl.flock(file, fcntl.LOCK_EX)
        yield


def append(path: Path, entries: Iterable[dict[str, Any]]) -> None:
    with open(path, "ab", buffering=0) as file:
        file.write("".join(json.dumps({"version": VERSION, **entry}) + "\n" for entry in entries).encode())


def newest_first(path: Path, holding: str = "") -> Iterator[dict[str, Any]]:
    """The entries whose text has `holding` in it. A line that a crash cut short is passed over."""
    for line in reversed(read_file(path).splitlines()):
        if holding in line:
            with suppress(ValueError):
                # A cut line has no end, so the next entry shares it.
                yield json.loads(line[line.rindex('{"version"') :])


def history_file() -> Path:
    return private_folder() / "jobs.jsonl"


def submitted(job: str) -> dict[str, Any] | None:
    """What we noted when we submitted this job, or the array of which it is a task."""
    return next(newest_first(history_file(), f'"id": "{job.partition("_")[0]}"'), None)


def _in_events(record: dict[str, Any]) -> list[SlurmJob]:
    latest: dict[str, SlurmJob] = {}
    for event in newest_first(Path(record["events"]) / EVENTS, f'"job": "{record["id"]}'):
        status = event.get("status")
        state = event.get("ending") or {None: "UNKNOWN", 0: "COMPLETED"}.get(status, "FAILED")
        task = SlurmJob(event["job"], record["name"], "", state, seconds=event.get("seconds", 0), status=status or 0)
        latest.setdefault(task.id, task)
    own = [task for task in latest.values() if task.array == record["id"]]
    return own or [SlurmJob(record["id"], record["name"], "", "UNKNOWN")]


def tasks_by_job(jobs: dict[str, dict[str, Any] | None], queued: Iterable[SlurmJob]) -> dict[str, list[SlurmJob]]:
    """The queued jobs and, as far as anyone remembers them, these others, given with our record of each."""
    found = _by_job(queued)
    # The early tasks of an array leave the queue while the others run.
    gone = [job for job in jobs if job not in found or job not in found[job]]
    accounted = _by_job(task for task in Slurm().history(gone) if task.ended)  # whatever a lagging database says
    for job in gone:
        record = jobs[job]
        # A new controller counts from 1 again, so the same id may be another job's.
        past = [task for task in accounted.get(job, {}).values() if not record or task.name == record["name"]]
        if record and not past:
            past = [task for task in _in_events(record) if job not in found or task.id != job]
        found[job] = {**{task.id: task for task in past}, **found.get(job, {})}
    return {job: list(tasks.values()) for job, tasks in found.items() if tasks}


def _by_job(tasks: Iterable[SlurmJob]) -> dict[str, dict[str, SlurmJob]]:
    return {job: {task.id: task for task in own} for job, own in group_by(tasks, lambda task: task.array).items()}


def look_up(jobs: dict[str, dict[str, Any] | None]) -> dict[str, list[SlurmJob]]:
    return tasks_by_job(jobs, Slurm().queue(jobs)) if jobs else {}


def summarize(job: str, tasks: Sequence[SlurmJob]) -> dict[str, Any]:
    """One status for a job, or for all the tasks of an array."""
    endings = list(ENDINGS)
    telling = min(tasks, key=lambda t: endings.index(t.state) if t.state in endings else -1 - (t.state == "RUNNING"))
    usual = {"COMPLETED": 0, "TIMEOUT": OUT_OF_TIME, "CANCELLED": STOPPED}
    return {
        "id": job,
        "name": telling.name,
        "user": telling.user,
        "state": telling.state,
        "reason": telling.reason,
        "nodes": telling.nodes,
        "seconds": max(task.seconds for task in tasks),
        "exit_status": usual.get(telling.state, telling.status or 1) if telling.state in ENDINGS else None,
        "tasks": dict(Counter(task.state for task in tasks)) if tasks[0].id != job else {},
    }


def ending(state: str, exit_status: int) -> str:
    if state != "FAILED":
        return ENDINGS[state]
    return f"{'ran out of time' if exit_status == OUT_OF_TIME else 'failed'} with exit status {exit_status}"
