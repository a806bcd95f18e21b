"""`hp job`, and what `hp sweep` and `hp pipeline` share with it."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from hyperpod.access.connection import DEFAULT_USER
from hyperpod.client import Client
from hyperpod.errors import UsageError
from hyperpod.jobs.job import Job
from hyperpod.jobs.spec import JobSpec
from hyperpod.jobs.status import JobStatus
from hyperpod.portable.slurm_formats import format_duration
from hyperpod.target import Target

from .access import Identity, User, WithCommand
from .options import DryRun, Json, targeted
from .output import print_json, print_table, say

app = typer.Typer(add_completion=False)
verbs = typer.Typer(help="Submit, watch and cancel Slurm jobs.", no_args_is_help=True, rich_markup_mode=None)
app.add_typer(verbs, name="job")

JOB_HELP = "An id; or the name of a job, sweep or pipeline."
Tag = Annotated[str | None, Option("--tag", metavar="TAG", help="The experiment, shown first in the name.")]
IncludeNodes = Annotated[list[str] | None, Option(metavar="LIST", help="Choose among these nodes only.")]
ExcludeNodes = Annotated[list[str] | None, Option(metavar="LIST", help="Never use these nodes.")]
Resume = Annotated[int | None, Option(metavar="N", help="Requeue at the time limit, at most N times.")]
Wait = Annotated[bool, Option("--wait", help="Wait for the end, and exit with its status.")]
Follow = Annotated[bool, Option("--follow", help="Print the log until the end, and exit with its status.")]
Notify = Annotated[
    str | None,
    Option("--notify", metavar="TO", help="A webhook's URL, a secret that holds one, or an SNS topic's ARN."),
]


def given(**flags: Any) -> dict[str, Any]:
    """The flags that were passed, which override a file's keys."""
    return {name: value for name, value in flags.items() if value is not None and value is not False}


@contextmanager
def _detachable(jobs: Sequence[Job]) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        say(f"\nstopped watching; the work goes on. To stop it: hp job cancel {' '.join(job.id for job in jobs)}")
        raise typer.Exit(130) from None


def _print_log(pieces: Iterator[str]) -> None:
    for piece in pieces:
        sys.stdout.write(piece)
        sys.stdout.flush()


def await_all(jobs: Sequence[Job], follow: bool = False) -> int:
    """Wait for each in turn. Returns the exit status of the first that did not succeed."""
    statuses = []
    with _detachable(jobs):
        for job in jobs:
            if follow and not job.status().tasks:
                _print_log(job.follow())
            statuses.append(job.wait().exit_status)
    return next(filter(None, statuses), 0)


def exit_with_job(job: Job, follow: bool = True) -> None:
    raise typer.Exit(await_all([job], follow))


def _variables(settings: list[str]) -> dict[str, str]:
    if not all("=" in setting for setting in settings):
        raise UsageError("--env takes NAME=VALUE", "for a token, use `hp secret set NAME` and --secret NAME")
    return dict(setting.split("=", 1) for setting in settings)


def _describe(what: list[str], after: list[str], flags: dict[str, Any], read_remote: Callable[[str], str]) -> JobSpec:
    from hyperpod.jobs.files import build_spec, load_job

    if not what:
        return build_spec(flags | {"command": after[0] if len(after) == 1 else after})
    path, arguments = Path(what[0]), what[1:] + after
    if path.suffix in (".yaml", ".yml", ".json"):
        if arguments:
            raise UsageError(f"{path} is a job file, which takes no arguments", "put them in its `command` or `args`")
        return load_job(path, flags, read_remote)
    return build_spec(flags | {"script": Path(what[0]), "args": arguments}, read_remote)


@verbs.command(cls=WithCommand)
@targeted
def submit(
    target: Target,
    ctx: typer.Context,
    what: Annotated[
        list[str] | None, Argument(metavar="SCRIPT|FILE", help="A script with its arguments, or a job file.")
    ] = None,
    name: Annotated[str | None, Option("--name", metavar="NAME", help="By default the script's or command's.")] = None,
    tag: Tag = None,
    nodes: Annotated[int | None, Option("--nodes", "-N", metavar="N", help="How many nodes.")] = None,
    gpus: Annotated[str | None, Option(metavar="[TYPE:]N", help="GPUs on each node.")] = None,
    cpus: Annotated[int | None, Option(metavar="N", help="CPUs on each node.")] = None,
    memory: Annotated[str | None, Option(metavar="SIZE", help="Memory on each node, such as 64G.")] = None,
    exclusive: Annotated[bool, Option("--exclusive", help="Share its nodes with no other job.")] = False,
    partition: Annotated[
        str | None, Option("--partition", "-p", metavar="NAME", help="By default one that fits.")
    ] = None,
    time: Annotated[str | None, Option(metavar="LIMIT", help="Such as 90m, 12h, 2d or 1-12:00:00.")] = None,
    include_nodes: IncludeNodes = None,
    exclude_nodes: ExcludeNodes = None,
    sbatch: Annotated[list[str] | None, Option(metavar="OPTION", help="Any other option of sbatch.")] = None,
    env: Annotated[list[str] | None, Option(metavar="NAME=VALUE", help="Set a variable.")] = None,
    secret: Annotated[list[str] | None, Option(metavar="NAME", help="Set a variable from `hp secret`.")] = None,
    workdir: Annotated[Path | None, Option(metavar="FOLDER", help="Upload this local code and run in it.")] = None,
    chdir: Annotated[str | None, Option(metavar="FOLDER", help="Run in this folder on the cluster.")] = None,
    setup: Annotated[str | None, Option(metavar="SHELL", help="Run first on each node, to fill $HP_LOCAL_DIR.")] = None,
    image: Annotated[str | None, Option(metavar="REF", help="An imported image, a .sqsh path or a reference.")] = None,
    mount: Annotated[list[str] | None, Option(metavar="SRC[:DST[:ro]]", help="Mount more than /fsx in it.")] = None,
    container_name: Annotated[str | None, Option(metavar="NAME", help="Keep the container on each node.")] = None,
    root: Annotated[bool, Option("--root", help="Be root inside the container.")] = False,
    launch: Annotated[str | None, Option(metavar="once|each-node", help="Where the command starts.")] = None,
    resume: Resume = None,
    grace: Annotated[int | None, Option(metavar="SECONDS", help="From SIGUSR1 to the limit; by default 300.")] = None,
    notify: Notify = None,
    wait: Wait = False,
    follow: Follow = False,
    dry_run: DryRun = False,
    user: User = DEFAULT_USER,
    identity: Identity = None,
) -> None:
    """Queue a script, a job file or a command, and print its id.

    \b
    hp job submit train.sbatch
    hp job submit --nodes 2 --gpus 4 --workdir . -- torchrun train.py
    hp job submit job.yaml --follow
    """
    flags = given(name=name, tag=tag, nodes=nodes, gpus=gpus, cpus=cpus, memory=memory, exclusive=exclusive, time=time)
    flags |= given(partition=partition, include_nodes=include_nodes, exclude_nodes=exclude_nodes, sbatch=sbatch)
    flags |= given(env=_variables(env or []), secrets=secret, workdir=workdir, chdir=chdir, setup=setup, launch=launch)
    flags |= given(image=image, mounts=mount, container_name=container_name, root=root)
    flags |= given(resume=resume, grace=grace, notify=notify)
    client = Client(target, user, identity, say)
    spec = _describe(what or [], ctx.meta["command"], flags, client.read_file)
    if dry_run:
        print(client.preview(spec), end="")
        return
    job = client.submit(spec)
    print(job.id, flush=True)
    say(f"queued job {job.id} in {job.folder}")
    if wait or follow:
        exit_with_job(job, follow)


def _note(status: JobStatus) -> str:
    if status.tasks and not (status.why and len(status.tasks) == 1):
        return status.task_counts
    return status.why or (f"exit {status.exit_status}" if status.state == "FAILED" else status.nodes)


@verbs.command("list")
@targeted
def list_jobs(
    target: Target,
    last: Annotated[int, Option(metavar="N", min=0, help="How many ended jobs to show.")] = 20,
    everyone: Annotated[bool, Option("--all", "-a", help="Other users' jobs too.")] = False,
    json: Json = False,
    user: User = DEFAULT_USER,
    identity: Identity = None,
) -> None:
    """Show queued jobs, why they wait, and the last that ended.

    hp job list --all
    """
    jobs = Client(target, user, identity, say).jobs(last, everyone)
    if json:
        print_json([status._asdict() | {"why": status.why} for status in jobs])
    elif jobs:
        rows = (
            (
                s.id,
                s.name,
                *[s.user] * everyone,
                s.state.lower(),
                format_duration(s.seconds),
                _note(s),
            )
            for s in jobs
        )
        print_table(("id", "name", *["user"] * everyone, "state", "time", "where or why"), rows)
    else:
        say("no jobs")


@verbs.command()
@targeted
def logs(
    target: Target,
    job: Annotated[str | None, Argument(metavar="[JOB]", help=f"{JOB_HELP} By default the last.")] = None,
    follow: Follow = False,
    tail: Annotated[int | None, Option(metavar="N", min=0, help="Start N lines from the end.")] = None,
    user: User = DEFAULT_USER,
    identity: Identity = None,
) -> None:
    """Print a job's log, with all its attempts.

    hp job logs 42 --follow
    """
    jobs = Client(target, user, identity, say).find(job)
    with _detachable(jobs):
        for one in jobs:
            _print_log(one.stream(tail, follow))
    if follow:
        raise typer.Exit(await_all(jobs))


@verbs.command()
@targeted
def wait(
    target: Target,
    jobs: Annotated[list[str] | None, Argument(metavar="[JOB]...", help=f"{JOB_HELP} By default the last.")] = None,
    user: User = DEFAULT_USER,
    identity: Identity = None,
) -> None:
    """Wait for jobs to end, and exit with the status of the first that failed.

    hp job wait 42
    """
    client = Client(target, user, identity, say)
    raise typer.Exit(await_all([job for one in jobs for job in client.find(one)] if jobs else client.find()))


@verbs.command()
@targeted
def cancel(
    target: Target,
    jobs: Annotated[list[str], Argument(metavar="JOB...", help=JOB_HELP)],
    dry_run: DryRun = False,
    user: User = DEFAULT_USER,
    identity: Identity = None,
) -> None:
    """Stop jobs. Their logs and checkpoints stay.

    hp job cancel 42
    """
    client = Client(target, user, identity, say)
    found = [job for reference in jobs for job in client.find(reference)]
    for status in [job.status() for job in found] if dry_run else client.cancel(found):
        done = f"{'would cancel' if dry_run else 'cancelled'} job {status.id} ({status.name})"
        say(f"{status}; nothing to cancel" if status.ended else done)
