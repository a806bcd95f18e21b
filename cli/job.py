"""`hp job`, and what `hp sweep` and `hp pipeline` share with it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from hyperpod.client import Client
from hyperpod.errors import UsageError
from hyperpod.jobs.files import build_spec, load_job
from hyperpod.jobs.job import Job, JobStatus
from hyperpod.jobs.spec import JobSpec
from hyperpod.portable.slurm import format_duration

from .options import KEYS, DryRun, Flags, Json, WithCommand, command, group
from .output import print_json, print_table, say

verbs = group("job", "Submit, watch and cancel Slurm jobs.")

JOB_HELP = "An id; or the name of a job, sweep or pipeline."
Wait = Annotated[bool, Option("--wait", help="Wait for the end, and exit with its status.")]
Follow = Annotated[bool, Option("--follow", help="Print the log until the end, and exit with its status.")]


@contextmanager
def _detachable(jobs: Sequence[Job]) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        say(f"\nstopped watching; the work goes on. To stop it: hp job cancel {' '.join(job.id for job in jobs)}")
        raise typer.Exit(130) from None


def _print_log(pieces: Iterator[str]) -> None:
    for piece in pieces:
        print(piece, end="", flush=True)


def await_all(jobs: Sequence[Job], follow: bool = False) -> int:
    """Wait for each in turn. Returns the exit status of the first that did not succeed."""
    statuses = []
    with _detachable(jobs):
        for job in jobs:
            if follow and not job.status().tasks:
                _print_log(job.follow())
            statuses.append(job.wait().exit_status)
    return next(filter(None, statuses), 0)


def _variables(settings: list[str]) -> dict[str, str]:
    if not all("=" in setting for setting in settings):
        raise UsageError("--env takes NAME=VALUE", "for a token, use `hp secret set NAME` and --secret NAME")
    return dict(setting.split("=", 1) for setting in settings)


def _describe(what: list[str], after: list[str], flags: dict[str, Any], read_remote: Callable[[str], str]) -> JobSpec:
    if not what:
        return build_spec(flags | {"command": after[0] if len(after) == 1 else after})
    path, arguments = Path(what[0]), what[1:] + after
    if path.suffix in (".yaml", ".yml", ".json"):
        if arguments:
            raise UsageError(f"{path} is a job file, which takes no arguments", "put them in its `command` or `args`")
        return load_job(path, flags, read_remote)
    return build_spec(flags | {"script": Path(what[0]), "args": arguments}, read_remote)


@command(verbs, keys=KEYS, cls=WithCommand)
def submit(
    client: Client,
    ctx: typer.Context,
    flags: Flags,
    what: Annotated[
        list[str] | None, Argument(metavar="SCRIPT|FILE", help="A script with its arguments, or a job file.")
    ] = None,
    wait: Wait = False,
    follow: Follow = False,
    dry_run: DryRun = False,
) -> None:
    """Queue a script, a job file or a command, and print its id.

    \b
    hp job submit train.sbatch
    hp job submit --nodes 2 --gpus 4 --workdir . -- torchrun train.py
    hp job submit job.yaml --follow
    """
    flags["env"] = _variables(flags.get("env", []))
    spec = _describe(what or [], ctx.meta["command"], flags, client.read_file)
    if dry_run:
        print(client.preview(spec), end="")
        return
    job = client.submit(spec)
    print(job.id, flush=True)
    say(f"queued job {job.id} in {job.folder}")
    if wait or follow:
        raise typer.Exit(await_all([job], follow))


def _note(status: JobStatus) -> str:
    if status.tasks and not (status.why and len(status.tasks) == 1):
        return status.task_counts
    return status.why or (f"exit {status.exit_status}" if status.state == "FAILED" else status.nodes)


@command(verbs, "list")
def list_jobs(
    client: Client,
    last: Annotated[int, Option(metavar="N", min=0, help="How many ended jobs to show.")] = 20,
    everyone: Annotated[bool, Option("--all", "-a", help="Other users' jobs too.")] = False,
    json: Json = False,
) -> None:
    """Show queued jobs, why they wait, and the last that ended.

    hp job list --all
    """
    jobs = client.jobs(last, everyone)
    if json:
        print_json([status._asdict() | {"why": status.why} for status in jobs])
    elif jobs:
        headers = ("id", "name", "user", "state", "time", "where or why")
        rows = [(s.id, s.name, s.user, s.state.lower(), format_duration(s.seconds), _note(s)) for s in jobs]
        table = [row if everyone else row[:2] + row[3:] for row in (headers, *rows)]
        print_table(table[0], table[1:])
    else:
        say("no jobs")


@command(verbs)
def logs(
    client: Client,
    job: Annotated[str | None, Argument(metavar="[JOB]", help=f"{JOB_HELP} By default the last.")] = None,
    follow: Follow = False,
    tail: Annotated[int | None, Option(metavar="N", min=0, help="Start N lines from the end.")] = None,
) -> None:
    """Print a job's log, with all its attempts.

    hp job logs 42 --follow
    """
    jobs = client.find(job)
    with _detachable(jobs):
        for one in jobs:
            _print_log(one.stream(tail, follow))
    if follow:
        raise typer.Exit(await_all(jobs))


@command(verbs)
def wait(
    client: Client,
    jobs: Annotated[list[str] | None, Argument(metavar="[JOB]...", help=f"{JOB_HELP} By default the last.")] = None,
) -> None:
    """Wait for jobs to end, and exit with the status of the first that failed.

    hp job wait 42
    """
    raise typer.Exit(await_all([job for one in jobs for job in client.find(one)] if jobs else client.find()))


@command(verbs)
def cancel(
    client: Client, jobs: Annotated[list[str], Argument(metavar="JOB...", help=JOB_HELP)], dry_run: DryRun = False
) -> None:
    """Stop jobs. Their logs and checkpoints stay.

    hp job cancel 42
    """
    found = [job for reference in jobs for job in client.find(reference)]
    for status in [job.status() for job in found] if dry_run else client.cancel(found):
        done = f"{'would cancel' if dry_run else 'cancelled'} job {status.id} ({status.name})"
        say(f"{status}; nothing to cancel" if status.ended else done)
