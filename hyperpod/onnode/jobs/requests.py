"""The laptop's questions, each answered in one round trip."""

from __future__ import annotations

import binascii
import itertools
import json
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from hyperpod.onnode.folders import Refusal, SlurmError, slurm, user
from hyperpod.onnode.jobs import secrets, states
from hyperpod.onnode.jobs.records import EVENTS, history_file, newest_first, submitted
from hyperpod.portable.slurm import NOTICE_JOB

CHUNK = 1 << 20
FARTHEST_BACK = 2000  # jobs of one name


def answer(verb: str, arguments: dict[str, Any]) -> dict[str, Any]:
    try:
        return {"result": _handler(verb)(**arguments)}
    except Refusal as error:
        return {"error": str(error), "fix": error.fix, "from_slurm": isinstance(error, SlurmError)}
    except OSError as error:
        return {"error": f"on the cluster, {error.filename or verb}: {error.strerror}", "fix": "", "from_slurm": False}


def _handler(verb: str) -> Callable[..., Any]:
    if verb in ("submit", "survey"):  # their imports would slow every other request
        from hyperpod.onnode.jobs import submit, survey

        return submit.submit if verb == "submit" else survey.survey
    handlers: dict[str, Callable[..., Any]] = {
        "list": list_jobs,
        "find": find,
        "statuses": statuses,
        "watch": watch,
        "cancel": cancel,
        "ledger": read_ledger,
        "read": lambda path: Path(path).read_text(errors="replace"),
        "secrets": secrets.names,
        "store_secret": secrets.store,
        "remove_secret": secrets.remove,
    }
    return handlers[verb]


def _status(job: str, tasks: list[states.Task], record: dict[str, Any] | None) -> dict[str, Any]:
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
    queued = states.in_queue(*([] if everyone else [f"--user={user()}"]))
    queued = [task for task in queued if task.name != NOTICE_JOB]
    active = {task.id.partition("_")[0] for task in queued if task.state not in states.ENDINGS}
    history = newest_first(history_file())
    recent = list(itertools.islice(history, last + len(active)))
    records: dict[str, dict[str, Any] | None] = {record["id"]: record for record in reversed(recent)}
    me = user()
    if older := {task.id.partition("_")[0] for task in queued if task.user == me} & active - set(records):
        records.update({record["id"]: record for record in reversed(list(history)) if record["id"] in older})
    found = states.tasks_by_job(records, queued)
    newest = sorted(found, key=lambda job: int(job.partition("+")[0]), reverse=True)
    shown = active | set([job for job in newest if job not in active][:last])
    return [_status(job, found[job], records.get(job)) for job in reversed(newest) if job in shown]


def find(name: str | None) -> list[str]:
    """The jobs last submitted under a name, and earlier ones that are still queued; with no name, the very last."""
    history = list(itertools.islice(newest_first(history_file(), json.dumps(name) if name else ""), FARTHEST_BACK))
    latest = next((record for record in history if name in (None, record["name"], record["group"])), None)
    if latest is None:
        what = f"no job, sweep or pipeline named {name!r}" if name else "nothing"
        raise Refusal(f"{user()} has submitted {what}", "pass an id from `hp job list`")
    tasks = states.in_queue(f"--user={user()}") if name else []
    queued = {(task.id.partition("_")[0], task.name) for task in tasks if task.state not in states.ENDINGS}
    named = (record for record in reversed(history) if name in (None, record["name"], record["group"]))
    return [r["id"] for r in named if r["submission"] == latest["submission"] or (r["id"], r["name"]) in queued]


def statuses(jobs: list[str]) -> list[dict[str, Any]]:
    records = {job.partition("_")[0]: submitted(job) for job in jobs}
    found = states.look_up(records)
    answers = []
    for job in jobs:
        array = job.partition("_")[0]
        tasks = [task for task in found.get(array, ()) if job in (array, task.id)]
        if not tasks:
            raise Refusal(f"there is no job {job}", "see `hp job list`")
        answers.append(_status(job, tasks, records[array]))
    return answers


def watch(job: str, offset: int, lines: int | None = None) -> dict[str, Any]:
    """The status, and then the log from an offset: in that order, so that an ended job's log is whole."""
    (status,) = statuses([job])
    log, data = status["log"] or (None if status["tasks"] else _slurms_log(job)), b""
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


def _slurms_log(job: str) -> str | None:
    """Where a job that we did not submit writes, for as long as Slurm remembers."""
    with suppress(SlurmError):
        if match := re.search(r"^\s*StdOut=(/.*)", slurm("scontrol", "show", "job", job), re.MULTILINE):
            return match[1]
    return None


def cancel(jobs: list[str]) -> list[dict[str, Any]]:
    """Returns how the jobs stood before."""
    from hyperpod.onnode.jobs import notice

    before = statuses(jobs)
    active = [status for status in before if status["exit_status"] is None]
    if foreign := [status for status in active if status["user"] != user()]:
        job, owner = foreign[0]["id"], foreign[0]["user"]
        raise Refusal(f"job {job} belongs to {owner}", f"ask them, or pass --user {owner}")
    if active:
        slurm("scancel", *(status["id"] for status in reversed(active)))
    records = filter(None, (submitted(status["id"]) for status in active if status["folder"]))
    for folder in {Path(record["submission"]) for record in records}:
        if (folder / "notice.sbatch").exists():
            with suppress(Refusal):  # the notice's own job will try again
                notice.deliver_early(folder)
    return before


def read_ledger(folder: str) -> dict[str, Any]:
    from hyperpod.onnode.jobs import ledger

    if ledger.definition(Path(folder)) is None:
        raise Refusal(f"there is no sweep in {folder}", "submit it first")
    return ledger.current(Path(folder))
