"""`hp pipeline`"""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from hyperpod.access.connection import DEFAULT_USER
from hyperpod.client import Client
from hyperpod.jobs.files import load_pipeline
from hyperpod.target import Target

from .access import Identity, User
from .job import Follow, Notify, Tag, Wait, await_all, given
from .options import DryRun, targeted
from .output import say

app = typer.Typer(add_completion=False)


@app.command()
@targeted
def pipeline(
    target: Target,
    path: Annotated[Path, Argument(metavar="FILE", help="A file with `stages`.")],
    first: Annotated[str | None, Option("--from", metavar="STAGE", help="Start with this stage.")] = None,
    last: Annotated[str | None, Option("--to", metavar="STAGE", help="Stop after this stage.")] = None,
    tag: Tag = None,
    notify: Notify = None,
    wait: Wait = False,
    follow: Follow = False,
    dry_run: DryRun = False,
    user: User = DEFAULT_USER,
    identity: Identity = None,
) -> None:
    """Queue stages that run in order, each with its own resources, and print their ids.

    hp pipeline pipeline.yaml --from train --follow
    """
    client = Client(target, user, identity, say)
    work = load_pipeline(path, given(tag=tag, notify=notify), client.read_file).between(first, last)
    if dry_run:
        print(client.preview(work), end="")
        return
    jobs = client.pipeline(work)
    for stage, job in zip(work.stages, jobs, strict=True):
        print(job.id, flush=True)
        say(f"queued {stage.name} as job {job.id} in {job.folder}")
    if wait or follow:
        raise typer.Exit(await_all(jobs, follow))
