"""How jobs stand. squeue knows a job until 5 minutes after its end, sacct if accounting is on, else our events do."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from hyperpod.onnode.jobs.records import EVENTS, newest_first
from hyperpod.portable.slurm import ENDINGS, Slurm, SlurmJob

OUT_OF_TIME = 124  # as timeout(1) exits
STOPPED = 143  # as by SIGTERM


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
    found: dict[str, dict[str, SlurmJob]] = {}
    for task in tasks:
        found.setdefault(task.array, {})[task.id] = task
    return found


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
