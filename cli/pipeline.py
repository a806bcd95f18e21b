"""`hp pipeline`"""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from hyperpod.client import Client
from hyperpod.jobs.files import load_pipeline

from .job import Follow, Wait, await_all
from .options import DryRun, Flags, command
from .output import say

app = typer.Typer()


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
