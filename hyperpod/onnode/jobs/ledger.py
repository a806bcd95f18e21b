"""A sweep's ledger. Tasks only append events; ledger.json is derived from them, so no write can undo another."""

from __future__ import annotations

import json
import shlex
import sys
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from hyperpod.errors import HyperPodError
from hyperpod.files import write_file
from hyperpod.onnode.channel import ARCHIVE
from hyperpod.onnode.jobs.states import EVENTS, VERSION, append, locked, newest_first
from hyperpod.portable.slurm import Slurm

LEDGER = "ledger.json"
DEFINITION = "sweep.json"  # the name, command and configurations last submitted
STATES = ("done", "failed", "running", "waiting")


def note(folder: Path, event: dict[str, Any]) -> None:
    """Record what happened to a job, and bring the ledger up to date if it belongs to a sweep."""
    with locked(folder):
        append(folder / EVENTS, [event])
        if event.get("configuration"):
            rewrite(folder)


def definition(folder: Path) -> Any:
    return json.loads((folder / DEFINITION).read_text()) if (folder / DEFINITION).exists() else None


def tally(sweep: dict[str, Any], events: Iterable[dict[str, Any]]) -> dict[str, Any]:
    """The ledger, from events given newest first."""
    latest: dict[str, dict[str, Any]] = {}
    for event in events:
        latest.setdefault(event.get("configuration", ""), event)
    entries = []
    for key, values in sweep["configurations"].items():
        event = latest.get(key, {})
        state, status = event.get("state", "waiting"), event.get("status")
        entries.append(
            {"folder": key, "values": values, "state": state, "job": event.get("job"), "exit_status": status}
        )
    counts = Counter(entry["state"] for entry in entries)
    return {"version": VERSION, "name": sweep["name"], **{s: counts[s] for s in STATES}, "configurations": entries}


def rewrite(folder: Path) -> dict[str, Any]:
    ledger = tally(definition(folder), newest_first(folder / EVENTS))
    write_file(folder / LEDGER, json.dumps(ledger, indent=1) + "\n", 0o644)
    return ledger


def reconcile(folder: Path, sweep: dict[str, Any]) -> set[str]:
    """Record what tasks could not, being killed or requeued. Returns the configurations that Slurm still holds."""
    entries = tally(sweep, newest_first(folder / EVENTS))["configurations"]
    unsettled = [entry for entry in entries if entry["job"] and entry["state"] != "done"]
    arrays = {entry["job"].partition("_")[0] for entry in unsettled}
    tasks = {task.id: task for task in Slurm().queue(arrays) if task.name == sweep["name"]} if arrays else {}
    held, corrections = set(), []
    for entry in unsettled:
        task, state = tasks.get(entry["job"]), entry["state"]
        if task and not task.ended:
            held.add(entry["folder"])
            state = "waiting" if task.state == "PENDING" else state
        elif state == "running" or (task and task.state != "CANCELLED"):
            state = "failed"
        if state != entry["state"]:
            corrections.append({"job": entry["job"], "configuration": entry["folder"], "state": state})
    append(folder / EVENTS, corrections)
    return held


def current(root: str | Path) -> dict[str, Any]:
    if definition(folder := Path(root)) is None:
        raise HyperPodError(f"there is no sweep in {folder}", "submit it first")
    with locked(folder):
        reconcile(folder, definition(folder))
        return rewrite(folder)


def in_words(ledger: dict[str, Any]) -> str:
    return ", ".join(f"{ledger[state]} {state}" for state in STATES if ledger[state])


def print_variables(index: str) -> None:
    """Those of one task of a sweep, for its script to evaluate."""
    for name, value in json.loads(ARCHIVE.with_name("tasks.json").read_text())[int(index)].items():
        sys.stdout.buffer.write(f"export {name}={shlex.quote(value)}\n".encode())
