"""hp sweep and hp pipeline: jobs of many parts."""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from hyperpod.client import Client
from hyperpod.errors import UsageError
from hyperpod.jobs.client import Configuration
from hyperpod.jobs.files import load_pipeline, load_sweep
from hyperpod.jobs.spec import Sweep

from .job import Follow, Wait, await_all
from .options import DryRun, Flags, Json, app, command
from .output import print_json, print_table, say


def _show(ledger: list[Configuration], as_json: bool) -> None:
    if as_json:
        print_json([entry._asdict() for entry in ledger])
        return
    rows = ((e.job, e.state, e.exit_status, " ".join(map("=".join, e.values.items()))) for e in ledger)
    print_table(("job", "state", "exit", "configuration"), rows)
    _summarize(ledger)


def _summarize(ledger: list[Configuration]) -> None:
    counts = ", ".join(f"{count} {state}" for state, count in sorted(Counter(e.state for e in ledger).items()))
    say(f"{counts}; results in {ledger[0].folder.rpartition('/')[0]}")


@command(app, keys=("tag", "notify"))
def sweep(
    client: Client,
    flags: Flags,
    path: Annotated[Path, Argument(metavar="FILE", help="A job file with a `grid` or a `list`.")],
    status: Annotated[bool, Option("--status", help="Show the ledger and submit nothing.")] = False,
    parallel: Annotated[int | None, Option(metavar="N", min=1, help="How many run at once; by default 8.")] = None,
    keep_done: Annotated[bool, Option("--keep-done", help="Count what an earlier command did as done.")] = False,
    wait: Wait = False,
    json: Json = False,
    dry_run: DryRun = False,
) -> None:
    """Run a grid or list of configurations. Run it again for those that are not done.

    \b
    hp sweep sweep.yaml --wait
    hp sweep sweep.yaml --status
    """
    work = load_sweep(path, flags | ({"parallel": parallel} if parallel else {}), client.read_file)
    if json and not status:
        raise UsageError("--json prints the ledger", "pass --status as well")
    if dry_run:
        print(client.preview(work), end="")
    elif status:
        _show(client.ledger(work), json)
    else:
        for job in client.sweep(work, keep_done):
            print(job.id, flush=True)
        if wait:
            _await_sweep(client, work)


def _await_sweep(client: Client, work: Sweep) -> None:
    """Tasks that an earlier `hp sweep` queued count too."""
    unfinished = (entry.job for entry in client.ledger(work) if entry.job and entry.state != "done")
    await_all([client.job(array) for array in sorted({int(task.partition("_")[0]) for task in unfinished})])
    ledger = client.ledger(work)
    _summarize(ledger)
    raise typer.Exit(0 if all(entry.state == "done" for entry in ledger) else 1)


@command(app, keys=("tag", "notify"))
def pipeline(
    client: Client,
    flags: Flags,
    path: Annotated[Path, Argument(metavar="FILE", help="A file with `stages`.")],
    first: Annotated[str | None, Option("--from", metavar="STAGE", help="Start with this stage.")] = None,
    last: Annotated[str | None, Option("--to", metavar="STAGE", help="Stop after this stage.")] = None,
    wait: Wait = False,
    follow: Follow = False,
    dry_run: DryRun = False,
) -> None:
    """Queue stages that run in order, each with its own resources, and print their ids.

    hp pipeline pipeline.yaml --from train --follow
    """
    work = load_pipeline(path, flags, client.read_file).between(first, last)
    if dry_run:
        print(client.preview(work), end="")
        return
    jobs = client.pipeline(work)
    for stage, job in zip(work.stages, jobs, strict=True):
        print(job.id, flush=True)
        say(f"queued {stage.name} as job {job.id} in {job.folder}")
    if wait or follow:
        raise typer.Exit(await_all(jobs, follow))
