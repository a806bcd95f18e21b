"""What `hp` asks about jobs, each answered in one round trip."""

from __future__ import annotations

import binascii
import itertools
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from hyperpod.errors import HyperPodError
from hyperpod.names import NOTICE_JOB
from hyperpod.onnode.folders import user
from hyperpod.onnode.jobs import notice, states
from hyperpod.onnode.jobs.states import EVENTS, history_file, newest_first, submitted
from hyperpod.portable.slurm import Slurm, SlurmError, SlurmJob

CHUNK = 1 << 20
FARTHEST_BACK = 2000  # jobs of one name


def _status(job: str, tasks: list[SlurmJob], record: dict[str, Any] | None) -> dict[str, Any]:
    status = states.summarize(job, tasks)
    ours = record if record and record["name"] == status["name"] else {}
    status.update(folder=ours.get("folder"), log=ours.get("log"), user=status["user"] or user())
    task = job.partition("_")[2]
    if ours and task and ours["log"]:
        status["log"] = ours["log"].replace("%a", task)
    elif ours and task:
        event = next(newest_first(Path(ours["events"]) / EVENTS, f'"job": "{job}"'), {"configuration": ""})
        folder = Path(ours["folder"], event["configuration"])
        status.update(folder=str(folder), log=str(folder / "job.log"))
    elif status["tasks"]:
        status["log"] = None
    return status


def list_jobs(last: int, everyone: bool) -> list[dict[str, Any]]:
    queued = Slurm().queue(user="" if everyone else user())
    queued = [task for task in queued if task.name != NOTICE_JOB]
    active = {task.array for task in queued if not task.ended}
    history = newest_first(history_file())
    recent = list(itertools.islice(history, last + len(active)))
    records: dict[str, dict[str, Any] | None] = {record["id"]: record for record in reversed(recent)}
    me = user()
    if older := {task.array for task in queued if task.user == me} & active - set(records):
        records.update({record["id"]: record for record in reversed(list(history)) if record["id"] in older})
    found = states.tasks_by_job(records, queued)
    newest = sorted(found, key=lambda job: int(job.partition("+")[0]), reverse=True)
    shown = active | set([job for job in newest if job not in active][:last])
    return [_status(job, found[job], records.get(job)) for job in reversed(newest) if job in shown]


def find(name: str | None) -> list[str]:
    """The jobs last submitted under a name, and earlier ones that are still queued; with no name, the very last."""
    history = itertools.islice(newest_first(history_file(), json.dumps(name) if name else ""), FARTHEST_BACK)
    named = [record for record in history if name in (None, record["name"], record["group"])]
    if not named:
        what = f"no job, sweep or pipeline named {name!r}" if name else "nothing"
        raise HyperPodError(f"{user()} has submitted {what}", "pass an id from `hp job list`")
    queued = {(task.array, task.name) for task in Slurm().active(user())} if name else set()
    latest = named[0]["submission"]
    return [r["id"] for r in reversed(named) if r["submission"] == latest or (r["id"], r["name"]) in queued]


def statuses(jobs: list[str]) -> list[dict[str, Any]]:
    records = {job.partition("_")[0]: submitted(job) for job in jobs}
    found = states.look_up(records)
    answers = []
    for job in jobs:
        array = job.partition("_")[0]
        tasks = [task for task in found.get(array, ()) if job in (array, task.id)]
        if not tasks:
            raise HyperPodError(f"there is no job {job}", "see `hp job list`")
        answers.append(_status(job, tasks, records[array]))
    return answers


def watch(job: str, offset: int, lines: int | None = None) -> dict[str, Any]:
    """The status, and then the log from an offset: in that order, so that an ended job's log is whole."""
    (status,) = statuses([job])
    log, data = status["log"], b""
    if not log and not status["tasks"]:
        with suppress(SlurmError):  # a job that we did not submit, for as long as Slurm remembers it
            log = Slurm().output_file(job)
    if log:
        with suppress(FileNotFoundError), open(log, "rb") as file:
            size = file.seek(0, 2)
            offset = 0 if offset > size else offset  # truncated by a requeue without --open-mode=append
            if lines is not None:
                file.seek(max(size - CHUNK, 0))
                offset = size - sum(map(len, file.read(CHUNK).splitlines(True)[::-1][:lines]))
            file.seek(offset)
            data = file.read(CHUNK)
    encoded = binascii.b2a_base64(data).decode()
    return {"status": {**status, "log": log}, "data": encoded, "offset": offset + len(data), "more": len(data) == CHUNK}


def cancel(jobs: list[str]) -> list[dict[str, Any]]:
    """Returns how the jobs stood before."""
    before = statuses(jobs)
    active = [status for status in before if status["exit_status"] is None]
    if foreign := [status for status in active if status["user"] != user()]:
        job, owner = foreign[0]["id"], foreign[0]["user"]
        raise HyperPodError(f"job {job} belongs to {owner}", f"ask them, or pass --user {owner}")
    Slurm().cancel([status["id"] for status in reversed(active)])
    records = filter(None, (submitted(status["id"]) for status in active if status["folder"]))
    for folder in {Path(record["submission"]) for record in records}:
        if (folder / "notice.sbatch").exists():
            with suppress(HyperPodError):  # the notice's own job will try again
                notice.deliver_early(folder)
    return before


def read_text(path: str) -> str:
    return Path(path).read_text(errors="replace")
