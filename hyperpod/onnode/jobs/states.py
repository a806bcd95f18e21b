"""How jobs stand. squeue knows a job until 5 minutes after its end, sacct if accounting is on, else our events do."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from hyperpod.onnode.folders import SlurmError, slurm
from hyperpod.onnode.jobs.records import EVENTS, newest_first
from hyperpod.portable import hostlist
from hyperpod.portable.slurm import parse_duration, rows

OUT_OF_TIME = 124  # as timeout(1) exits
STOPPED = 143  # as by SIGTERM
_SQUEUE = "--Format=JobArrayID:|,UserName:|,State:|,NodeList:|,TimeUsed:|,exit_code:|,Reason:|,Name:"
_SACCT = "--format=JobID,User,State,NodeList,Elapsed,ExitCode,JobName"
# The final states, the most telling first: an array takes the first that one of its tasks has.
ENDINGS = {
    "FAILED": "failed",
    "OUT_OF_MEMORY": "ran out of memory",
    "TIMEOUT": "timed out",
    "NODE_FAIL": "died with its node",
    "BOOT_FAIL": "found its node unable to boot",
    "DEADLINE": "missed its deadline",
    "PREEMPTED": "was preempted",
    "CANCELLED": "was cancelled",
    "UNKNOWN": "ended, but nothing recorded how",
    "COMPLETED": "finished",
}


class Task(NamedTuple):
    """A job, or one task of an array."""

    id: str
    name: str
    user: str
    state: str
    nodes: str = ""
    seconds: int = 0
    status: int = 0
    reason: str = ""


def parse_squeue(output: str) -> list[Task]:
    tasks = []
    for job, user, state, nodes, used, waited, reason, name in rows(output, 8):
        status = _status(waited)
        why = "" if reason == "None" else reason
        tasks += [Task(one, name, user, state, nodes, parse_duration(used) or 0, status, why) for one in _each(job)]
    return tasks


def parse_sacct(output: str) -> list[Task]:
    tasks = []
    for job, user, state, nodes, used, code, name in rows(output, 7):
        status, word = _status(code), state.split()[0]  # "CANCELLED by 1000"
        hosts = "" if nodes == "None assigned" else nodes
        tasks += [Task(one, name, user, word, hosts, parse_duration(used) or 0, status) for one in _each(job)]
    return tasks


def _status(text: str) -> int:
    """sacct and newer squeues print CODE:SIGNAL; 22.05's squeue prints a raw wait status."""
    code, signal = map(int, text.split(":")) if ":" in text else (int(text) >> 8 & 0xFF, int(text) & 0x7F)
    return code or (128 + signal if signal else 0)


def _each(job: str) -> list[str]:
    """The tasks of a row such as 12_[4-9%2]. With a stride, as in 12_[0-8:2], the row stays one."""
    plain = re.sub(r"%\d+", "", job)
    return hostlist.expand(plain) if re.fullmatch(r"\d+_\[[\d,-]+\]", plain) else [job]


def in_queue(*filters: str) -> list[Task]:
    try:
        return parse_squeue(slurm("squeue", "--all", "--noheader", "--states=all", _SQUEUE, *filters))
    except SlurmError as error:
        if "Invalid job id" in str(error):
            return []
        raise


def _in_accounting(jobs: Sequence[str]) -> list[Task]:
    tasks = []
    try:
        for start in range(0, len(jobs), 5000):  # one argument holds 128 KiB
            tasks += parse_sacct(slurm("sacct", "-nPX", _SACCT, "--jobs=" + ",".join(jobs[start : start + 5000])))
    except SlurmError:
        return []  # accounting is off
    # What has left the queue has ended, whatever a lagging database says.
    return [task for task in tasks if task.state in ENDINGS]


def _in_events(record: dict[str, Any]) -> list[Task]:
    latest: dict[str, Task] = {}
    for event in newest_first(Path(record["events"]) / EVENTS, f'"job": "{record["id"]}'):
        status = event.get("status")
        state = event.get("ending") or {None: "UNKNOWN", 0: "COMPLETED"}.get(status, "FAILED")
        task = Task(event["job"], record["name"], "", state, seconds=event.get("seconds", 0), status=status or 0)
        latest.setdefault(task.id, task)
    own = [task for task in latest.values() if task.id.partition("_")[0] == record["id"]]
    return own or [Task(record["id"], record["name"], "", "UNKNOWN")]


def tasks_by_job(jobs: dict[str, dict[str, Any] | None], queued: Iterable[Task]) -> dict[str, list[Task]]:
    """The queued jobs and, as far as anyone remembers them, these others, given with our record of each."""
    found = _by_job(queued)
    # The early tasks of an array leave the queue while the others run.
    gone = [job for job in jobs if job not in found or job not in found[job]]
    accounted = _by_job(_in_accounting(gone))
    for job in gone:
        record = jobs[job]
        # A new controller counts from 1 again, so the same id may be another job's.
        past = [task for task in accounted.get(job, {}).values() if not record or task.name == record["name"]]
        if record and not past:
            past = [task for task in _in_events(record) if job not in found or task.id != job]
        found[job] = {**{task.id: task for task in past}, **found.get(job, {})}
    return {job: list(tasks.values()) for job, tasks in found.items() if tasks}


def _by_job(tasks: Iterable[Task]) -> dict[str, dict[str, Task]]:
    found: dict[str, dict[str, Task]] = {}
    for task in tasks:
        found.setdefault(task.id.partition("_")[0], {})[task.id] = task
    return found


def look_up(jobs: dict[str, dict[str, Any] | None]) -> dict[str, list[Task]]:
    return tasks_by_job(jobs, in_queue("--jobs=" + ",".join(jobs))) if jobs else {}


def summarize(job: str, tasks: Sequence[Task]) -> dict[str, Any]:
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
